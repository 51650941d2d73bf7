"""Puts all columns on one scale, so that each counts whatever its unit."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.memory import allocate_like

#: Enough rows for a 99th percentile, at which the deviations are cut off.
_PROBED_ROWS = 512
#: Values are clipped this many deviations out. Any gentler squashing would blur the thin directions of the bulk.
_FARTHEST = 10.0
#: The most by which a column's weight differs from the typical one.
_WEIGHT_RANGE = 10.0


@dataclass(frozen=True)
class Columns:
    """x ↦ weight·(x − median)/deviation.

    The weights go halfway back to the columns' own scales, which often say which of them matter most. The median and
    the deviation are stored halved, which keeps the difference of any two floats finite.
    """

    centre: Tensor
    deviation: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, rows: Tensor) -> "Columns":
        probed = (rows[:_PROBED_ROWS] / 2).T.contiguous()
        centre = linalg.quantile(probed[:, :127].T, 0.5)
        gaps = (probed - centre[:, None]).abs()
        highest = gaps.topk(1 + gaps.shape[1] // 100).values[:, -1:]
        deviation = gaps.minimum(highest).double().square().mean(1).sqrt().float()
        # A column that is constant in 99% of the rows is scaled by its rare values.
        flat = (deviation == 0).nonzero()[:, 0]
        deviation[flat] = rows.index_select(1, flat).div_(2).sub_(centre[flat]).abs_().amax(0) / _FARTHEST
        varying = deviation[deviation > 0]
        relative = deviation.double() / (linalg.quantile(varying, 0.5) if len(varying) else 1.0)
        weights = relative.sqrt().clamp(1 / _WEIGHT_RANGE, _WEIGHT_RANGE).float()
        return cls(centre, torch.where(deviation > 0, deviation, torch.inf), weights)

    def __call__(self, rows: Tensor) -> Tensor:
        result, shift = allocate_like(rows), -self.centre
        for block, standardized in _cached_blocks(rows, result):
            torch.add(shift, block, alpha=0.5, out=standardized).div_(self.deviation)
            standardized.clamp_(-_FARTHEST, _FARTHEST).mul_(self.weights)
        return result


@dataclass(frozen=True)
class Bends:
    """For each column, √|x − end| less its linear trend, where `ends` is the end of its shorter tail.

    For a symmetric column that is close to x², for a skewed one to ln x, and for a sparse one to whether it is set.
    """

    ends: Tensor
    slopes: Tensor
    scales: Tensor

    @classmethod
    def fit(cls, centred: Tensor) -> "Bends":
        probed = centred[:_PROBED_ROWS] - centred[:_PROBED_ROWS].mean(0)
        ends = torch.where(probed.pow(3).sum(0) > 0, centred.amin(0), centred.amax(0))
        roots = (centred[:_PROBED_ROWS] - ends).abs().sqrt()
        slopes = ((roots * probed).sum(0) / probed.square().sum(0)).nan_to_num(0.0, 0.0, 0.0)
        # The floor is for a column of two values, which has no bend.
        return cls(ends, slopes, 1 / (roots - slopes * probed).std(0).clamp(min=0.01))

    def __call__(self, centred: Tensor) -> Tensor:
        result = allocate_like(centred)
        for block, roots in _cached_blocks(centred, result):
            torch.sub(block, self.ends, out=roots).abs_().rsqrt_().reciprocal_()  # `sqrt` is slow on zeros
            roots.addcmul_(block, self.slopes, value=-1).mul_(self.scales)
        return result


def _cached_blocks(rows: Tensor, result: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Several passes over one block cost little more than one, since it stays in the cache."""
    size = block_size(rows.shape[1], rows.device)
    return zip(rows.split(size), result.split(size), strict=True)
