"""Puts all columns on one scale, so that each counts whatever its unit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import cached_blocks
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
        return self.in_place(rows.clone())

    def in_place(self, rows: Tensor) -> Tensor:
        """It overwrites `rows` if they are contiguous, which spares a fit one of its largest tensors."""
        rows, shift = rows.contiguous(), -self.centre
        for block in cached_blocks(rows):
            torch.add(shift, block, alpha=0.5, out=block).div_(self.deviation)
            block.clamp_(-_FARTHEST, _FARTHEST).mul_(self.weights)
        return rows


@dataclass(frozen=True)
class Standardized:
    """Rows whose samples went through `scaling` and lost their `mean`, and their conditions as they were."""

    scaling: Columns
    mean: Tensor
    columns: Tensor
    conditions: Tensor

    @classmethod
    def of(cls, rows: Tensor, sample_width: int) -> "Standardized":
        """It may overwrite `rows`."""
        samples, conditions = rows.tensor_split([sample_width], 1)
        scaling = Columns.fit(samples)
        columns = scaling.in_place(samples)
        mean = columns.mean(0)
        return cls(scaling, mean, columns.sub_(mean), conditions)

    def only(self, is_kept: Tensor) -> "Standardized":
        columns = self.columns[is_kept]
        shift = columns.mean(0)
        return Standardized(self.scaling, self.mean + shift, columns.sub_(shift), self.conditions[is_kept])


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
        extremes = torch.stack([end for block in cached_blocks(centred) for end in (block.amin(0), block.amax(0))])
        ends = torch.where(probed.pow(3).sum(0) > 0, extremes.amin(0), extremes.amax(0))
        roots = (centred[:_PROBED_ROWS] - ends).abs().sqrt()
        slopes = ((roots * probed).sum(0) / probed.square().sum(0)).nan_to_num(0.0, 0.0, 0.0)
        # The floor is for a column of two values, which has no bend.
        return cls(ends, slopes, 1 / (roots - slopes * probed).std(0).clamp(min=0.01))

    def __call__(self, centred: Tensor) -> Tensor:
        result = torch.sub(centred, self.ends, out=allocate_like(centred))
        for block, roots in zip(cached_blocks(centred), cached_blocks(result), strict=True):
            roots.abs_().rsqrt_().reciprocal_()  # `sqrt` is slow on zeros
            roots.addcmul_(block, self.slopes, value=-1).mul_(self.scales)
        return result
