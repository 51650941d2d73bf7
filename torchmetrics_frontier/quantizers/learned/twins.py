"""Finds fakes that were made from real rows, as in restoration or translation.

A fit that has seen one of such a pair knows too much of the other, and can then hide a difference or invent one. With
one row of each pair left out, the rest are independent samples.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime import linalg

#: So many rows tell whether the sides come in pairs, by their nearest neighbours in so many components.
_PROBED_ROWS, _NUM_COMPONENTS = 384, 64
#: The standard errors by which more of those must lie on the other side than chance allows.
_EVIDENCE = 4.0
#: Distances are held for so many rows at once, which keeps them to a few MB.
_BLOCK = 128


def later_twins(components: Tensor, is_real: Tensor) -> NDArray[np.bool_]:
    """If the sides come in pairs, the rows that follow their mutual nearest neighbour in the sample's random order."""
    points, probed = components[:, :_NUM_COMPONENTS], is_real[:_PROBED_ROWS]
    crossings = (is_real[_nearest_others(points, len(probed))] != probed).sum()
    real_share = is_real.float().mean()
    by_chance = torch.where(probed, 1 - real_share, real_share)
    if crossings <= by_chance.sum() + _EVIDENCE * (by_chance * (1 - by_chance)).sum().sqrt():
        return np.zeros(len(points), np.bool_)
    nearest, positions = _nearest_others(points, len(points)).cpu().numpy(), np.arange(len(points))
    return np.asarray((nearest[nearest] == positions) & (nearest < positions))


def _nearest_others(points: Tensor, count: int) -> Tensor:
    """For each of the first `count` points."""
    targets = linalg.as_targets(points, points.dtype)
    nearest = torch.empty(min(count, len(points)), dtype=torch.int64, device=points.device)
    queries = linalg.as_queries(points[:count], points.dtype)
    for start in range(0, len(queries), _BLOCK):
        squares = queries[start : start + _BLOCK] @ targets
        squares.diagonal(start).fill_(torch.inf)
        nearest[start : start + _BLOCK] = linalg.argmin(squares)
    return nearest
