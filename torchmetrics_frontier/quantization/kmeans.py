"""Weighted Lloyd steps from random distinct rows, on the rows' device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantization.geometric import GeometricQuantizer
from torchmetrics_frontier.quantization.protocol import Plan
from torchmetrics_frontier.quantization.sampling import Sample


@dataclass(frozen=True)
class Voronoi:
    """The cells of the nearest centre. `targets` holds each run's centres, as `linalg.as_targets` gives them."""

    targets: Tensor

    @property
    def num_cells(self) -> int:
        return self.targets.shape[2]

    def predict(self, points: Rows, keys: Keys) -> Integers:
        targets = self.targets.to(points.first.device)

        def assign(block: Tensor) -> Tensor:
            queries = linalg.as_queries(block, targets.dtype)
            return torch.stack([linalg.nearest(queries, run) for run in targets], 1)

        return points.map(assign, block_size(points.width, targets.device)).T.cpu().numpy()


@dataclass(frozen=True)
class KMeans(GeometricQuantizer):
    """A few steps are enough: the estimate settles long before the centres do."""

    averages_runs = True
    num_steps: int = 6

    def rows_needed(self, num_cells: int) -> int:
        return max(4096, 32 * num_cells)

    def draw(self, points: Tensor, sample: Sample, plan: Plan, dtype: torch.dtype) -> Voronoi:
        queries = linalg.as_queries(points, dtype)
        points = points.to(torch.promote_types(dtype, torch.float32))
        weights = sample.weights(points)
        # Exponential races draw rows in proportion to their weights, without replacement.
        races = torch.empty(plan.num_runs, len(points), device="cpu").exponential_(generator=plan.generator(1))
        runs = []
        for start in (races.to(points.device) / weights).argsort(stable=True)[:, : plan.num_cells]:
            centres = points[start]
            for _ in range(self.num_steps):
                cells = linalg.nearest(queries, linalg.as_targets(centres, dtype))
                centres = _means(points, weights, cells, centres)
            runs.append(linalg.as_targets(centres, dtype))
        return Voronoi(torch.stack(runs))


def _means(points: Tensor, weights: Tensor, cells: Tensor, previous: Tensor) -> Tensor:
    # Unlike `index_add_`, a bag adds in a fixed order on every device.
    ordered_cells, order = cells.sort(stable=True)
    offsets = torch.searchsorted(ordered_cells, torch.arange(len(previous), device=cells.device))
    sums = embedding_bag(order, points, offsets, mode="sum", per_sample_weights=weights[order])
    totals = embedding_bag(order, weights[:, None], offsets, mode="sum")
    return torch.where(totals > 0, sums / totals, previous)
