"""Well-scaled views of the samples, which an encoder regresses on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg

_WIDEST = 1024


@dataclass(frozen=True)
class Standardized:
    """Centred on the median and divided by one scale. Rows far beyond all others are pulled in to `limit`."""

    centre: Tensor
    scale: Tensor
    limit: Tensor

    @classmethod
    def fit(cls, samples: Tensor) -> Standardized:
        centre = linalg.quantile(samples[:255], 0.5)
        scale = linalg.quantile((samples / 2 - centre / 2).abs().amax(1), 0.9)
        scale = torch.where(scale > 0, scale, 1.0).clamp(min=torch.finfo(torch.float32).tiny)
        radii = _radii(cls(centre, scale, scale)._points(samples))
        return cls(centre, scale, 4 * linalg.quantile(radii, 0.98).clamp(min=1.0))

    def __call__(self, samples: Tensor) -> Tensor:
        points = self._points(samples)
        return points * (self.limit / _radii(points)).clamp(max=1.0)[:, None]

    def is_outlier(self, samples: Tensor) -> Tensor:
        return _radii(self._points(samples)) > self.limit

    def _points(self, samples: Tensor) -> Tensor:
        return torch.add(self.centre / -2, samples, alpha=0.5).div_(self.scale).clamp_(-1e12, 1e12)


def _radii(points: Tensor) -> Tensor:
    radii: Tensor = torch.linalg.vector_norm(points, dim=1)
    return radii


@dataclass(frozen=True)
class NormalScores:
    """Each column mapped to a standard normal through its quantiles, with linear steps between them.

    This undoes a generator's last activation, whether a sigmoid, a tanh or any other monotone one.
    """

    knots: Tensor
    scores: Tensor

    @classmethod
    def fit(cls, samples: Tensor) -> NormalScores:
        columns = (samples[: max(500, 2**23 // samples.shape[1])] / 2).T.contiguous().sort(1).values
        count = columns.shape[1]
        levels = torch.special.ndtr(torch.linspace(-3.6, 3.6, 25, device=samples.device))
        knots = columns[:, (levels * (count - 1)).round().long()].contiguous()
        midranks = (torch.searchsorted(columns, knots) + torch.searchsorted(columns, knots, right=True)) / (2 * count)
        return cls(knots, torch.special.ndtri(midranks))

    def __call__(self, samples: Tensor) -> Tensor:
        columns = (samples / 2).T.contiguous()
        above = torch.searchsorted(self.knots, columns).clamp_(1, self.knots.shape[1] - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        along = ((columns - low) / (high - low)).nan_to_num_(0.0).clamp_(0, 1)
        return torch.lerp(self.scores.gather(1, above - 1), self.scores.gather(1, above), along).T


@dataclass(frozen=True)
class Components:
    """The principal components of a view, largest first, with their sums of squares over the training samples."""

    view: Standardized | NormalScores
    mean: Tensor
    axes: Tensor
    squares: Tensor

    @classmethod
    def fit(cls, view: Standardized | NormalScores, samples: Tensor) -> tuple[Components, Tensor]:
        """Also returns the components of `samples`."""
        points = torch.cat([view(block) for block in samples.split(512)])
        mean = points.mean(0)
        points, basis = points.sub_(mean), None
        if points.shape[1] > _WIDEST:
            basis = linalg.leading_subspace(points, _WIDEST // 2, torch.default_generator)
            points = points @ basis
        # In float64, since a deterministic generator leaves information in directions of tiny variance.
        squares, axes = linalg.principal_axes(points.double(), torch.float64)
        rank = max(1, int((squares > 1e-11 * squares[0]).sum()))
        squares, axes = squares[:rank].clamp(min=1e-20), axes[:, :rank]
        return cls(view, mean, axes if basis is None else basis.double() @ axes, squares), points.double() @ axes

    def __call__(self, samples: Tensor) -> Tensor:
        return (self.view(samples) - self.mean).double() @ self.axes
