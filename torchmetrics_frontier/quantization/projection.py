"""Maps rows to the well-scaled, narrow points that the built-in quantizers work on."""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from torchmetrics_frontier import linalg
from torchmetrics_frontier.quantization.sampling import Sample
from torchmetrics_frontier.rows import Rows, block_size


@dataclass(frozen=True, eq=False)
class Projection:
    """x ↦ scale·(x − centre)/2 @ basis. Distances between the points need the precision of `dtype`."""

    centre: Tensor
    scale: Tensor
    basis: Tensor | None = None
    unit_length: bool = False
    dtype: torch.dtype = torch.float32

    def __call__(self, rows: Rows) -> Rows:
        if not rows:
            return rows
        device = rows.first.device
        basis = None if self.basis is None else self.basis.to(device, self._point_dtype)
        local = replace(self, centre=self.centre.to(device), scale=self.scale.to(device), basis=basis)
        return Rows([rows.map(local.apply, max(256, block_size(rows.width, device)))])

    def apply(self, block: Tensor) -> Tensor:
        block = _unit_length(block) if self.unit_length else block
        # Halving keeps the difference of any two floats finite.
        points = torch.add(self.centre / -2, block, alpha=0.5).mul_(self.scale).to(self._point_dtype)
        points = points if self.basis is None else points @ self.basis
        return points.nan_to_num_(linalg.FARTHEST).clamp_(-linalg.FARTHEST, linalg.FARTHEST)

    @property
    def _point_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.dtype == torch.bfloat16 else torch.float32

    def with_precision_for(self, rows: Tensor, num_cells: int) -> "Projection":
        """Choose the cheapest dtype that tells neighbouring cells apart.

        Rounding errs in proportion to a point's distance from the centre, so what counts is how near its
        neighbours are in comparison. Few dimensions, or tight clusters far apart, need more bits.
        """
        points = self.apply(rows[:256]).double()
        squares = linalg.as_queries(points, points.dtype) @ linalg.as_targets(points, points.dtype)
        spacing = squares.topk(min(4, len(points)), largest=False).values[:, -1]
        resolution = float(linalg.quantile((spacing / points.square().sum(1)).nan_to_num(1.0), 0.1))
        resolution *= min(1.0, len(points) / (4 * num_cells)) ** (2 / min(points.shape[1], 8))
        if resolution > 2e-3:
            return replace(self, dtype=linalg.fastest_dtype(rows.device))
        return replace(self, dtype=torch.float32 if resolution > 1e-4 else torch.float64)


class Projector(Protocol):
    """Fits a projection on the first `sample_size` rows of the sample."""

    sample_size: ClassVar[int]

    def fit(self, sample: Sample, generator: torch.Generator) -> Projection: ...


@dataclass(frozen=True)
class RobustPCA:
    """Centres on the median and keeps a fixed number of components.

    It does not cut by explained variance: 90% of GPT-2's lies in two or three directions, and keeping only those
    loses a third of the divergence.
    """

    sample_size: ClassVar[int] = 2048
    #: With the four columns that carry the norms, 128.
    width: ClassVar[int] = 124

    def fit(self, sample: Sample, generator: torch.Generator) -> Projection:
        few = sample.points[:63]
        centre = linalg.quantile(few, 0.5)
        spread = linalg.quantile((few / 2 - centre / 2).abs().amax(1), 0.5)
        projection = Projection(centre, spread.reciprocal().clamp(2.0**-125, 2.0**125))
        if len(centre) <= self.width:
            return projection
        points = projection.apply(sample.points)
        # Far rows are pulled in, so that they count as one row each.
        radii = torch.linalg.vector_norm(points, dim=1)
        pull = (linalg.quantile(radii, 0.9) / radii).nan_to_num(1.0).clamp(max=1.0)
        points.mul_((pull * sample.weights.sqrt())[:, None])
        return replace(projection, basis=linalg.leading_subspace(points, self.width, generator))


@dataclass(frozen=True)
class UnitLengthPCA:
    """MAUVE's protocol: rows scaled to unit length, then the components that hold 90% of the variance."""

    #: All rows of the usual 5,000 a side.
    sample_size: ClassVar[int] = 10_000

    def fit(self, sample: Sample, generator: torch.Generator) -> Projection:
        if sample.points.shape[1] == 1:  # unit length would leave only the sign
            return RobustPCA().fit(sample, generator)
        rows, weights = Rows([sample.points]).map(_unit_length, 256), sample.weights[:, None]
        sums = [(block * part).sum(0) for block, part in zip(rows.split(256), weights.split(256), strict=True)]
        centre = torch.stack(sums).sum(0) / weights.sum()
        rows.sub_(centre).mul_(weights.sqrt())
        squares, axes = linalg.principal_axes(rows, linalg.fastest_dtype(rows.device))
        width = int((squares.cumsum(0) < 0.9 * squares.sum()).sum()) + 1
        return Projection(centre, centre.new_ones(()), axes[:, :width].contiguous(), unit_length=True)


def _unit_length(rows: Tensor) -> Tensor:
    tiny = torch.finfo(torch.float32).tiny
    # Dividing by the largest entry first keeps the squares within range.
    scaled = rows / torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp(min=tiny)
    return scaled.div_(torch.linalg.vector_norm(scaled, dim=1, keepdim=True).clamp(min=tiny))
