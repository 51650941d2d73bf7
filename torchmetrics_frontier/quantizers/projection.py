"""Maps rows to the well-scaled, narrow points that the built-in quantizers work on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import devices, linalg
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample

#: Products of this width fill the processor's registers evenly, and take a fifth less time than with four more.
_NUM_COMPONENTS = 120
#: The share of the variance that MAUVE's protocol keeps.
_EXPLAINED = 0.9
#: The spacing is read from so many rows, as the distance to the fourth nearest (a row's own place included).
_PROBED_ROWS, _NEIGHBOUR = 256, 4
#: Real data fills about this many dimensions at most, which sets how fast more cells move closer together.
_INTRINSIC_DIMS = 8


@dataclass(frozen=True, eq=False)
class Affine:
    """x ↦ scale·(x − centre)/2 @ basis. Distances between the points need the precision of `dtype`."""

    centre: Tensor
    scale: Tensor
    basis: Tensor | None = None
    unit_length: bool = False
    dtype: torch.dtype = torch.float32

    def __call__(self, rows: Rows) -> Rows:
        if not rows:
            return rows
        device = rows.device
        basis = None if self.basis is None else self.basis.to(device)
        local = replace(self, centre=self.centre.to(device), scale=self.scale.to(device), basis=basis)
        return Rows(
            [rows.map(local.apply, max(min(1024, 2**22 // rows.width), devices.block_size(rows.width, device)))]
        )

    def apply(self, block: Tensor) -> Tensor:
        block = _unit_length(block) if self.unit_length else block
        # Halving keeps the difference of any two floats finite.
        points = torch.add(self.centre / -2, block, alpha=0.5).mul_(self.scale)
        points = points if self.basis is None else linalg.product(points, self.basis)
        return points.nan_to_num_(linalg.FARTHEST).clamp_(-linalg.FARTHEST, linalg.FARTHEST)

    def with_precision_for(self, rows: Tensor, num_cells: int) -> Affine:
        """Choose float32 if it tells neighbouring cells apart, and else float64.

        Rounding errs in proportion to a point's distance from the centre, so what counts is how near its
        neighbours are in comparison. Few dimensions, or tight clusters far apart, need more bits.
        """
        points = self.apply(rows).double()
        squares = linalg.as_queries(points) @ linalg.as_targets(points)
        spacing = squares.topk(min(_NEIGHBOUR, len(points)), largest=False).values[:, -1]
        tightest_tenth = float(linalg.quantile((spacing / points.square().sum(1)).nan_to_num(1.0), 0.1))
        crowding = min(1.0, len(points) / (_NEIGHBOUR * num_cells)) ** (2 / min(points.shape[1], _INTRINSIC_DIMS))
        resolution = tightest_tenth * crowding
        return replace(self, dtype=torch.float32 if resolution > linalg.RESOLUTION_OF_FLOAT32 else torch.float64)


def robust_pca(sample: Sample, plan: Plan) -> Affine:
    """Centres on the median and keeps a fixed number of components, from 2,048 rows.

    It does not cut by explained variance: 90% of GPT-2's lies in two or three directions, and keeping only those
    loses a third of the divergence.
    """
    return _fit_on(sample.first(2048), _robust_pca, plan)


def unit_length_pca(sample: Sample, plan: Plan) -> Affine:
    """MAUVE's protocol: rows scaled to unit length, then the leading components, from the usual 5,000 rows a side."""
    return _fit_on(sample.first(10_000), _unit_length_pca, plan)


def _fit_on(sample: Sample, fit: Callable[[Tensor, Tensor, Plan], Affine], plan: Plan) -> Affine:
    def with_precision(rows: Tensor) -> Affine:
        probed = rows[:_PROBED_ROWS].clone()  # the fit may overwrite its rows
        return fit(rows, sample.weights(rows), plan).with_precision_for(probed, plan.num_cells)

    return sample.on_one_rank(with_precision)


def _robust_pca(rows: Tensor, weights: Tensor, plan: Plan) -> Affine:
    centre, spread = linalg.centre_and_spread(rows)
    projection = Affine(centre, spread.reciprocal().clamp(2.0**-125, 2.0**125))
    if len(centre) <= _NUM_COMPONENTS:
        return projection
    points = projection.apply(rows)
    # Far rows are pulled in, so that they count as one row each.
    radii = torch.linalg.vector_norm(points, dim=1)
    pull = (linalg.quantile(radii, 0.9) / radii).nan_to_num(1.0).clamp(max=1.0)
    points.mul_((pull * weights.sqrt())[:, None])
    return replace(projection, basis=linalg.leading_subspace(points, _NUM_COMPONENTS, plan.generator(0)))


def _unit_length_pca(rows: Tensor, weights: Tensor, plan: Plan) -> Affine:
    if rows.shape[1] == 1:  # unit length would leave only the sign
        return _robust_pca(rows, weights, plan)
    for block in devices.cached_blocks(rows):
        block.copy_(_unit_length(block))
    centre = linalg.group_sums(rows, torch.zeros_like(weights).long(), 1, weights)[0] / weights.sum()
    rows.sub_(centre).mul_(weights.sqrt()[:, None])
    axes = linalg.principal_axes(rows, torch.float32, _EXPLAINED)[1]
    return Affine(centre, centre.new_ones(()), axes.T.contiguous().T, unit_length=True)


def _unit_length(rows: Tensor) -> Tensor:
    tiny = torch.finfo(torch.float32).tiny
    # Dividing by the largest entry first keeps the squares within range.
    scaled = rows / torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp(min=tiny)
    return scaled.div_(torch.linalg.vector_norm(scaled, dim=1, keepdim=True).clamp(min=tiny))
