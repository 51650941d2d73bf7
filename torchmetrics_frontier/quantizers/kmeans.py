"""Weighted Lloyd steps from random distinct rows, on the rows' device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantizers.geometric import GeometricQuantizer
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample
from torchmetrics_frontier.quantizers.shortlists import MIN_CENTRES, Shortlists

#: How far each step moves a centre, in units of the way to its cell's mean. Centres keep their direction for several
#: steps, so these four find as much as six plain ones. The estimate settles long before the centres do.
#: A longer first stride makes the value of a perfect model noisier where there are far more columns than rows.
_STRIDES = (1.25, 2.0, 2.0, 1.0)
#: Maps centres to the index of each point's nearest.
Search = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Voronoi:
    """The cells of the nearest centre. `targets` holds each run's centres, as `linalg.as_targets` gives them.

    A fit that saw all rows has placed them too: those with the `sorted_keys` lie in the `known_cells` of each run.
    """

    targets: Tensor
    sorted_keys: Keys
    known_cells: NDArray[np.int32]

    @property
    def num_cells(self) -> int:
        return self.targets.shape[2]

    def predict(self, points: Rows, keys: Keys) -> Integers:
        index = find(self.sorted_keys, keys)
        is_known = index < len(self.sorted_keys)
        cells = np.empty((len(self.targets), len(keys)), np.int64) if is_known.all() else self._search(points)
        cells[:, is_known] = self.known_cells[:, index[is_known]]
        return cells

    def _search(self, points: Rows) -> Integers:
        targets = self.targets.to(points.device)

        def assign(block: Tensor) -> Tensor:
            queries = linalg.as_queries(block, targets.dtype)
            return torch.stack([linalg.nearest(queries, run) for run in targets], 1)

        return points.map(assign, block_size(points.width, targets.device)).T.cpu().numpy()


@dataclass(frozen=True)
class KMeans(GeometricQuantizer):
    """Random restarts, whose scores are averaged."""

    @property
    def averages_runs(self) -> bool:
        return True

    def rows_needed(self, num_cells: int) -> int:
        return max(4096, 32 * num_cells)

    def draw(self, points: Tensor, sample: Sample, plan: Plan, dtype: torch.dtype) -> Voronoi:
        points = points.to(dtype)
        weights = sample.weights(points)
        # Exponential races draw rows in proportion to their weights, without replacement.
        races = torch.empty(plan.num_runs, len(points), device="cpu").exponential_(generator=plan.generator(1))
        starts = (races.to(points.device) / weights).argsort(stable=True)[:, : plan.num_cells]
        known = np.argsort(sample.keys) if sample.is_complete else np.empty(0, np.int64)
        targets, known_cells = [], np.empty((plan.num_runs, len(known)), np.int32)
        for start, cells in zip(starts, known_cells, strict=True):
            nearest = search_from(points, points[start], dtype)
            centres = lloyd(points, weights, points[start], nearest)[0]
            targets.append(linalg.as_targets(centres, dtype).T)
            if sample.is_complete:
                cells[:] = nearest(centres).cpu().numpy()[known]
        return Voronoi(torch.stack(targets).mT, sample.keys[known], known_cells)


def search_from(points: Tensor, starts: Tensor, dtype: torch.dtype) -> Search:
    """For centres that begin at `starts`. On an accelerator, one large product beats many small ones."""
    if points.device.type == "cpu" and len(starts) >= MIN_CENTRES:
        return Shortlists.of(points, starts).nearest
    queries = linalg.as_queries(points, dtype)
    return lambda centres: linalg.nearest(queries, linalg.as_targets(centres, dtype))


def lloyd(points: Tensor, weights: Tensor, centres: Tensor, nearest: Search) -> tuple[Tensor, Tensor]:
    """The centres after some steps, and the cells that they are the means of."""
    ones = points.new_ones(len(points), 1)
    for stride in _STRIDES:
        cells = nearest(centres)
        sums, totals = (linalg.group_sums(values, cells, len(centres), weights) for values in (points, ones))
        centres = torch.where(totals > 0, centres.lerp(sums / totals, stride), centres)
    return centres, cells
