"""An exact test of P = Q on the views. They never saw the sides, so permuting those needs no other fit."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.estimation.permutation import NUM_PERMUTATIONS
from torchmetrics_frontier.quantization.learned.geometry import Block, Views, products

#: So many axes are multiplied in pairs, to show a change in correlations.
_NUM_PAIRED = 32
_CHUNK = 100


def p_value(views: Views, counts: Integers, seed: int) -> float:
    """From each row's count on both sides. Every group of features gives a statistic, and a soft maximum joins them."""
    real, pooled = counts[0], counts.sum(0)
    rng, dealt = np.random.default_rng(seed), np.empty((len(real), 1 + NUM_PERMUTATIONS), np.float32)
    # Rows are dealt within their strata, so that the test also holds where both sides got the same conditions.
    strata = next((block.cells.cpu().numpy() for block in views.blocks if block.are_strata), np.zeros_like(real))
    for stratum in np.unique(strata):
        inside = np.flatnonzero(strata == stratum)
        _deal(real[inside], pooled[inside], rng, dealt, inside)
    signs = torch.from_numpy(dealt).to(views.columns.device)
    pairs = products(views.residuals[:, :_NUM_PAIRED])
    pairs -= pairs.mean(0)
    blocks = [*views.blocks, Block(pairs, [pairs.shape[1]], views.blocks[0].cells)]
    weights = torch.from_numpy(pooled).to(signs)
    statistics = torch.cat([_squared_differences(block, signs, weights) for block in blocks]).double()
    spreads = statistics.std(1, keepdim=True) + 1e-3  # the constant silences a statistic that only rounding moves
    joined = ((statistics - statistics.mean(1, keepdim=True)) / spreads).logsumexp(0)
    return float((joined >= joined[0] - 1e-6).double().mean())


def _deal(
    real: Integers, pooled: Integers, rng: np.random.Generator, signs: NDArray[np.float32], rows: Integers
) -> None:
    """Fill in these `rows`' surplus on the real side: as observed in the first column, and at random in the others."""
    expected = pooled * real.sum() / max(1, pooled.sum())
    signs[rows, 0] = real - expected
    for start in range(1, 1 + NUM_PERMUTATIONS, _CHUNK):
        # One method takes time for each occurrence, and the other ten times as much for each distinct row.
        if pooled.sum() < 10 * len(pooled):
            dealt = rng.multivariate_hypergeometric(pooled, real.sum(), _CHUNK, "count")
        else:
            dealt = rng.multivariate_hypergeometric(pooled, real.sum(), _CHUNK, "marginals")
        signs[rows, start : start + _CHUNK] = (dealt - expected).T


def _squared_differences(block: Block, signs: Tensor, weights: Tensor) -> Tensor:
    """In shape (statistics, permutations): the sum of each group's squares, and over all rows also its squared sum."""
    by_cell = []
    for cell in range(block.num_cells):
        inside = (block.cells == cell).nonzero()[:, 0] if block.num_cells > 1 else slice(None)
        features = block.features[inside]
        differences = features.T @ signs[inside] * (1 + weights[inside] @ features.square()).rsqrt()[:, None]
        groups = differences.split(block.group_widths)
        sums = [group.sum(0).square() for group in groups] if block.num_cells == 1 else []
        by_cell.append(torch.stack([*(group.square().sum(0) for group in groups), *sums]))
    return torch.stack(by_cell).sum(0)
