"""Closed-form guesses of the latents, and the spread around them. Training pairs get leave-one-out guesses."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.gilbo.encoders.heads import StudentT

#: With more latents than this, no d × d matrix is formed.
MAX_COUPLED_DIMS = 1024
#: The narrowest encoding, as a share of the latents' spread. It keeps an invertible generator's value finite.
NARROWEST = 1e-4
_MOST_NEIGHBOURS, _BLOCK = 16_384, 256


@dataclass(frozen=True)
class Ridge:
    """Linear regression on principal components, shrunk by generalized cross-validation."""

    weights: Tensor
    mean: Tensor

    @classmethod
    def fit(cls, components: Tensor, squares: Tensor, targets: Tensor) -> tuple[Ridge, Tensor]:
        count, mean = len(targets), targets.double().mean(0)
        centred, unit = targets.double() - mean, components / squares.sqrt()
        effects = unit.T @ centred
        penalties = squares[0] * torch.logspace(3, -13, 65, dtype=torch.float64, device=squares.device)[:, None]
        # The square cuts small components off more sharply than plain ridge does, which suits noisy samples.
        filters = 1 / (1 + (penalties / squares).square())
        dof = filters.sum(1, keepdim=True) + 1

        def errors(effects: Tensor, centred: Tensor) -> Tensor:
            unexplained = (centred.square().sum(0) - effects.square().sum(0)).clamp(min=0)
            residual = unexplained + (1 - filters).square() @ effects.square()
            return torch.where(dof <= count / 2, residual / (1 - dof / count).square(), torch.inf)

        # Well and poorly determined directions of the latents want different penalties, so they are separated first.
        rotation = None
        if targets.shape[1] <= min(MAX_COUPLED_DIMS, count // 20):
            explained = filters[errors(effects, centred).sum(1).argmin()][:, None] * effects
            rotation = torch.linalg.eigh(explained.T @ explained).eigenvectors
            effects, centred = effects @ rotation, centred @ rotation
        shrinkage = filters[errors(effects, centred).argmin(0)].T
        leverage = (unit.square() @ shrinkage + 1 / count).clamp(max=0.999)
        left_out = centred - (centred - unit @ (shrinkage * effects)) / (1 - leverage)
        weights = shrinkage * effects / squares.sqrt()[:, None]
        if rotation is not None:
            weights, left_out = weights @ rotation.T, left_out @ rotation.T
        return cls(weights, mean), (left_out + mean).float()

    def __call__(self, components: Tensor) -> Tensor:
        return (components @ self.weights + self.mean).float()


@dataclass(frozen=True)
class Neighbours:
    """The mean latent of the nearest training samples. Exact copies, if there are any, take all the weight."""

    targets: Tensor
    latents: Tensor

    @classmethod
    def fit(cls, points: Tensor, latents: Tensor) -> Neighbours:
        return cls(linalg.as_targets(points[:_MOST_NEIGHBOURS]), latents[:_MOST_NEIGHBOURS])

    def __call__(self, points: Tensor, leave_out: bool = False) -> Tensor:
        """With `leave_out`, the `points` are the training samples, and none is its own neighbour."""
        starts = range(0, len(points), _BLOCK)
        return torch.cat([self._means(points[at : at + _BLOCK], at if leave_out else None) for at in starts])

    def _means(self, points: Tensor, first_row: int | None) -> Tensor:
        squares = (linalg.as_queries(points) @ self.targets).clamp_(min=0)
        if first_row is not None:
            squares.diagonal(first_row).fill_(torch.inf)
        nearest, index = squares.topk(min(16, len(self.latents) - 1), largest=False)
        bandwidth = nearest[:, :1] / 2 + 1e-5 * points.square().sum(1, keepdim=True) + 1e-20
        return ((-nearest / bandwidth).softmax(1)[:, :, None] * self.latents[index]).sum(1)


def fit_student(residuals: Tensor, held_out: Tensor, spread: Tensor) -> StudentT:
    """A centred t with the shape of `residuals`, and the shrinkage, size and tails that suit `held_out` best."""
    dims, floor = residuals.shape[1], (NARROWEST * spread.double()).square()
    lengths = (residuals / spread).norm(dim=1, keepdim=True)
    clipped = (residuals * (2 * linalg.quantile(lengths, 0.9) / lengths).nan_to_num(1.0).clamp(max=1.0)).double()
    variances = clipped.square().mean(0) + floor
    zero, candidates = residuals.new_zeros(()), []
    if dims > MAX_COUPLED_DIMS:
        candidates.append(StudentT(zero, None, -variances.log().float() / 2, 1.0))
    else:
        covariance = clipped.T @ clipped / len(clipped)
        for share in (1e-9, 0.03, 0.5, 1.0):
            factor = torch.linalg.cholesky(torch.lerp(covariance + floor.diag(), variances.diag(), share), upper=True)
            mixing = torch.linalg.solve_triangular(factor, factor.diagonal().diag(), upper=True)
            candidates.append(StudentT(zero, mixing.float(), -factor.diagonal().log().float(), 1.0))
    (_, change, dof), best = max(((one.calibration(held_out), one) for one in candidates), key=lambda pair: pair[0])
    return replace(best, log_sharpness=best.log_sharpness + change, dof=dof)
