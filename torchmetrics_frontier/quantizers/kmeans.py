"""Weighted Lloyd steps from random distinct rows, on the rows' device.

The lists are drawn up once, with a margin for the centres to move in. The rare point whose nearest centre is not listed
joins the next one. That is as good a cell, since the lists never look at the sides.
"""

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
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample

#: How far each step moves a centre, in units of the way to its cell's mean. Centres keep their direction for several
#: steps, so these four find as much as six plain ones. The estimate settles long before the centres do.
#: A longer first stride makes the value of a perfect model noisier where there are far more columns than rows.
_STRIDES = (1.25, 2.0, 2.0, 1.0)
#: Maps centres to the index of each point's nearest.
Search = Callable[[Tensor], Tensor]
#: With fewer centres, the lists cost more than they save.
MIN_CENTRES = 512
_POINTS_PER_GROUP = 256
#: The lists are drawn up in the leading columns that hold this share of the variance, and in no fewer than so many.
_LEADING_SHARE, _MIN_LEADING = 0.75, 28
#: A centre is listed if a point's squared distance to it is at most so many times that to its nearest. On images and
#: on Gaussians of 4 to 256 dimensions, under 1% of the points then miss their nearest centre in the last step.
_MARGIN = 1.5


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
            queries = linalg.as_queries(block.to(targets.dtype))
            return torch.stack([linalg.nearest(queries, run) for run in targets], 1)

        return points.map(assign, block_size(points.width, targets.device)).T.cpu().numpy()


@dataclass(frozen=True)
class KMeans:
    """Random restarts, whose scores are averaged."""

    def sample_size(self, num_cells: int) -> int:
        return max(4096, 32 * num_cells)

    def fit(self, sample: Sample, plan: Plan) -> Voronoi:
        return sample.on_one_rank(lambda points: self._draw(points.to(plan.dtype), sample, plan))

    def _draw(self, points: Tensor, sample: Sample, plan: Plan) -> Voronoi:
        weights = sample.weights(points)
        # Exponential races draw rows in proportion to their weights, without replacement.
        races = torch.empty(plan.num_runs, len(points), device="cpu").exponential_(generator=plan.generator(1))
        starts = (races.to(points.device) / weights).argsort(stable=True)[:, : plan.num_cells]
        known = np.argsort(sample.keys) if sample.is_complete else np.empty(0, np.int64)
        targets, known_cells = [], np.empty((plan.num_runs, len(known)), np.int32)
        for start, cells in zip(starts, known_cells, strict=True):
            nearest = search_from(points, points[start])
            centres = lloyd(points, weights, points[start], nearest)[0]
            targets.append(linalg.as_targets(centres).T)
            if sample.is_complete:
                cells[:] = nearest(centres).cpu().numpy()[known]
        return Voronoi(torch.stack(targets).mT, sample.keys[known], known_cells)


def search_from(points: Tensor, starts: Tensor) -> Search:
    """For centres that begin at `starts`. On an accelerator, one large product beats many small ones."""
    if points.device.type == "cpu" and len(starts) >= MIN_CENTRES:
        return Shortlists.of(points, starts).nearest
    queries = linalg.as_queries(points)
    return lambda centres: linalg.nearest(queries, linalg.as_targets(centres))


def lloyd(points: Tensor, weights: Tensor, centres: Tensor, nearest: Search) -> tuple[Tensor, Tensor]:
    """The centres after some steps, and the cells that they are the means of."""
    with_ones = torch.nn.functional.pad(points, (0, 1), value=1.0)
    for stride in _STRIDES:
        cells = nearest(centres)
        sums, totals = linalg.group_sums(with_ones, cells, len(centres), weights).tensor_split([-1], 1)
        centres = torch.where(totals > 0, centres.lerp(sums / totals, stride), centres)
    return centres, cells


@dataclass(frozen=True)
class Shortlists:
    """Groups of nearby points, as `linalg.as_queries` gives them, and the centres that each group looks at."""

    groups: tuple[Tensor, ...]
    listed: list[Tensor]
    order: Tensor

    @classmethod
    def of(cls, points: Tensor, centres: Tensor) -> Shortlists:
        """The centres come in a random order, so the first ones serve to form the groups."""
        variances = torch.linalg.vector_norm(points[:MIN_CENTRES].double(), dim=0).square().cumsum(0)
        width = max(_MIN_LEADING, int((variances < _LEADING_SHARE * variances[-1]).sum()) + 1)
        queries = linalg.as_queries(points[:, :width])
        targets = linalg.as_targets(centres[:, :width])
        group, order = linalg.nearest(queries, targets[:, : 1 + len(points) // _POINTS_PER_GROUP]).sort(stable=True)
        # Data that has collapsed puts most points into one group.
        counts = [divmod(count, 4 * _POINTS_PER_GROUP) for count in group.bincount().tolist()]
        sizes = [size for full, rest in counts for size in (*[4 * _POINTS_PER_GROUP] * full, rest) if size]
        listed = [_within_margin(part @ targets) for part in queries.index_select(0, order).split(sizes)]
        return cls(linalg.as_queries(points.index_select(0, order)).split(sizes), listed, order)

    def nearest(self, centres: Tensor) -> Tensor:
        """The index of each point's nearest centre among those listed for it."""
        targets = linalg.as_targets(centres).T.contiguous()
        cells = torch.empty_like(self.order)
        cells[self.order] = torch.cat(
            [
                listed[(group @ targets.index_select(0, listed).T).argmin(1)]
                for group, listed in zip(self.groups, self.listed, strict=True)
            ]
        )
        return cells


def _within_margin(squares: Tensor) -> Tensor:
    least = squares.amin(1, keepdim=True)
    return (squares.sub_(torch.maximum(least, _MARGIN * least)).amin(0) <= 0).nonzero()[:, 0]  # rounding can pass 0
