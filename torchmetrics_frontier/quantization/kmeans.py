"""Weighted Lloyd steps from random distinct rows, on the rows' device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantization.geometric import GeometricQuantizer
from torchmetrics_frontier.quantization.protocol import Plan
from torchmetrics_frontier.quantization.sampling import Sample

#: The estimate settles long before the centres do.
_NUM_STEPS = 6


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
    """Random restarts, whose scores are averaged."""

    @property
    def averages_runs(self) -> bool:
        return True

    def rows_needed(self, num_cells: int) -> int:
        return max(4096, 32 * num_cells)

    def draw(self, points: Tensor, sample: Sample, plan: Plan, dtype: torch.dtype) -> Voronoi:
        points = points.to(torch.promote_types(dtype, torch.float32))
        weights = sample.weights(points)
        # Exponential races draw rows in proportion to their weights, without replacement.
        races = torch.empty(plan.num_runs, len(points), device="cpu").exponential_(generator=plan.generator(1))
        starts = (races.to(points.device) / weights).argsort(stable=True)[:, : plan.num_cells]
        runs = [lloyd(points, weights, points[start], _NUM_STEPS, dtype)[0] for start in starts]
        return Voronoi(torch.stack([linalg.as_targets(centres, dtype) for centres in runs]))


def lloyd(points: Tensor, weights: Tensor, centres: Tensor, steps: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The centres after some steps with distances in `dtype`, and the cells that they are the means of."""
    queries, ones = linalg.as_queries(points, dtype), points.new_ones(len(points), 1)
    for _ in range(steps):
        cells = linalg.nearest(queries, linalg.as_targets(centres, dtype))
        sums, totals = (linalg.group_sums(values, cells, len(centres), weights) for values in (points, ones))
        centres = torch.where(totals > 0, sums / totals, centres)
    return centres, cells
