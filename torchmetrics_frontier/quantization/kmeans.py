"""Weighted Lloyd steps from random distinct rows, on the rows' device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchmetrics_frontier import linalg
from torchmetrics_frontier.hashing import Keys
from torchmetrics_frontier.quantization.protocol import Plan
from torchmetrics_frontier.quantization.sampling import Sample
from torchmetrics_frontier.rows import Integers, Rows, block_size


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
class KMeans:
    """A few steps are enough: the estimate settles long before the centres do."""

    num_steps: int = 6

    def sample_size(self, num_cells: int) -> int:
        return max(4096, 32 * num_cells)

    def fit(self, sample: Sample, plan: Plan) -> Voronoi:
        queries = linalg.as_queries(sample.points, plan.dtype)
        points = sample.points.to(torch.promote_types(plan.dtype, torch.float32))
        weights = sample.weights.to(points.dtype)
        # Exponential races draw rows in proportion to their weights, without replacement.
        races = torch.empty(plan.num_runs, len(points), device="cpu").exponential_(generator=plan.generator(1))
        runs = []
        for start in (races.to(points.device) / weights).argsort(stable=True)[:, : plan.num_cells]:
            centres = points[start]
            for _ in range(self.num_steps):
                cells = linalg.nearest(queries, linalg.as_targets(centres, plan.dtype))
                centres = _means(points, weights, cells, centres)
            runs.append(linalg.as_targets(centres, plan.dtype))
        return Voronoi(torch.stack(runs))


def _means(points: Tensor, weights: Tensor, cells: Tensor, previous: Tensor) -> Tensor:
    # Unlike `index_add_`, a bag adds in a fixed order on every device.
    ordered_cells, order = cells.sort(stable=True)
    offsets = torch.searchsorted(ordered_cells, torch.arange(len(previous), device=cells.device))
    sums = embedding_bag(order, points, offsets, mode="sum", per_sample_weights=weights[order])
    totals = embedding_bag(order, weights[:, None], offsets, mode="sum")
    return torch.where(totals > 0, sums / totals, previous)
