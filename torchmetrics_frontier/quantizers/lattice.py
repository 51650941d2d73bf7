"""A regular grid, for data of a few dimensions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample


@dataclass(frozen=True)
class Grid:
    """The boxes between `edges`, which has one row for each column of `axes`. The outer boxes are unbounded."""

    axes: Tensor
    edges: Tensor

    @property
    def num_cells(self) -> int:
        return math.prod([self.edges.shape[1] + 1] * len(self.edges))

    def predict(self, points: Rows, keys: Keys) -> Integers:
        device = points.device
        axes, edges = self.axes.to(device), self.edges.to(device)
        strides = (edges.shape[1] + 1) ** torch.arange(len(edges), device=device)

        def locate(block: Tensor) -> Tensor:
            return (torch.searchsorted(edges, (block.float() @ axes).T.contiguous()).T * strides).sum(1)

        return points.map(locate, block_size(points.width, device))[None].cpu().numpy()


@dataclass(frozen=True)
class Lattice:
    """Equal steps over the central 99% of each axis. Wide rows use three principal axes, or more if k allows."""

    def sample_size(self, num_cells: int) -> int:
        return max(4096, num_cells)

    def fit(self, sample: Sample, plan: Plan) -> Grid:
        return sample.on_one_rank(lambda points: self._draw(points.float(), plan))

    def _draw(self, points: Tensor, plan: Plan) -> Grid:
        with_two_steps, with_three_steps = (int(math.log(plan.num_cells, steps) + 1e-9) for steps in (2, 3))
        dims = min(*points.shape, max(min(3, with_two_steps), with_three_steps))
        axes = torch.eye(dims, device=points.device)
        if points.shape[1] > dims:
            inliers = points.clamp(linalg.quantile(points, 0.02), linalg.quantile(points, 0.98))
            axes = linalg.principal_axes(inliers - inliers.mean(0), torch.float64)[1][:, :dims].contiguous()
        # At least the most extreme row is left out, so that one outlier cannot stretch the grid.
        trim = max(0.005, 1 / len(points))
        low, high = (linalg.quantile(points @ axes, level)[:, None] for level in (trim, 1 - trim))
        steps = int(plan.num_cells ** (1 / dims) + 1e-9)
        return Grid(axes, low + (high - low) * torch.arange(1, steps, device=points.device) / steps)
