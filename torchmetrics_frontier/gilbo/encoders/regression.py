"""Closed-form guesses of the latents and of their posterior's axes. Training pairs get leave-one-out guesses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.gilbo.encoders.heads import StudentT, student_log_density, whiten

#: With more latents than this, no d × d matrix is formed.
MAX_COUPLED_DIMS = 1024
#: The narrowest encoding, as a share of the latents' spread. It keeps an invertible generator's value finite.
NARROWEST = 1e-4
#: The residuals' second moments are regressed on so many inputs and their products.
_NUM_INPUTS = 16
_NUM_STEPS, _CLIP = 40, 4.0


@dataclass(frozen=True)
class Ridge:
    """Linear regression on principal components, shrunk by generalized cross-validation."""

    weights: Tensor
    mean: Tensor

    @classmethod
    def fit(cls, components: Tensor, squares: Tensor, targets: Tensor) -> tuple["Ridge", Tensor]:
        count, mean = len(targets), targets.double().mean(0)
        centred, unit = targets.double() - mean, components / squares.sqrt()
        effects = unit.T @ centred
        # Ridge is the first power. Higher ones cut small components off more sharply, which suits noisy samples.
        penalties = squares[0] * torch.logspace(3, -13, 65, dtype=torch.float64, device=squares.device)[:, None]
        filters = torch.cat([1 / (1 + (penalties / squares) ** power) for power in (1, 2, 6)])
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
    def fit(cls, points: Tensor, latents: Tensor) -> tuple["Neighbours", Tensor]:
        kept = min(len(points), 16_384)
        neighbours = cls(linalg.as_targets(points[:kept].to(torch.float32)), latents[:kept])
        blocks = enumerate(points.split(256))
        return neighbours, torch.cat([neighbours(block, first_row=256 * index) for index, block in blocks])

    def __call__(self, points: Tensor, first_row: int | None = None) -> Tensor:
        squares = (linalg.as_queries(points.to(torch.float32)) @ self.targets).clamp_(min=0)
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
    whitenings = [variances.rsqrt().float()]
    if dims <= MAX_COUPLED_DIMS:
        covariance, identity = clipped.T @ clipped / len(clipped), torch.eye(dims).to(clipped)
        factors = [
            torch.linalg.cholesky(covariance + (floor + s * variances).diag(), upper=True) for s in (1e-9, 0.03, 1)
        ]
        whitenings = [torch.linalg.solve_triangular(factor, identity, upper=True).float() for factor in factors]
        whitenings.append(variances.rsqrt().diag().float())

    zero = residuals.new_zeros(())
    log_scales, dofs = torch.linspace(-1, 1, 41).to(zero), torch.logspace(0.3, 2.7, 9).to(zero)
    candidates, scores = [], []
    for whitening in whitenings:
        squares = whiten(held_out, whitening).square().sum(1, keepdim=True) * (-2 * log_scales).exp()
        diagonal = whitening if whitening.ndim == 1 else whitening.diagonal()
        for dof in dofs:
            scores.append(student_log_density(squares, diagonal.log().sum() - dims * log_scales, dof, dims / 2).mean(0))
            candidates.append((whitening, dof))
    candidate, size = divmod(int(torch.stack(scores).nan_to_num(-torch.inf).argmax()), len(log_scales))
    whitening, dof = candidates[candidate]
    return StudentT(zero, whitening, log_scales[size].expand(dims).clone(), dof.clone())


def independent_axes(residuals: Tensor, guesses: Tensor, inputs: Tensor) -> Tensor:
    """Axes, as columns, along which the `residuals` have unit variance and are as independent as can be.

    They jointly diagonalize the ways in which the covariance changes with the `inputs`, and that of the `guesses`.
    Where that leaves a choice, they make the residuals least like a Gaussian, as independent component analysis does.
    """
    whitening = _whitening(residuals.double())
    white = (residuals.double() @ whitening).clamp(-_CLIP, _CLIP)
    leading = inputs[:, :_NUM_INPUTS].double()
    leading = ((leading - leading.mean(0)) / leading.std(0).clamp(min=1e-9)).clamp(-_CLIP, _CLIP)
    features = torch.cat([leading, (leading[:, :, None] * leading[:, None]).flatten(1)], 1)
    squares, directions = linalg.principal_axes(features.sub_(features.mean(0)), torch.float64)
    is_resolved = squares > 1e-6 * squares[0]
    # Each entry of these has about unit noise.
    changes = [
        (white * column[:, None]).T @ white
        for column in (features @ (directions[:, is_resolved] * squares[is_resolved].rsqrt())).T
    ]
    explained = (guesses.double() @ whitening).T.cov().reshape(white.shape[1], -1)
    matrices = torch.stack([*changes, explained / (1 + explained.diagonal().mean()) * len(white) ** 0.5])

    rotation = torch.linalg.eigh((matrices @ matrices).sum(0)).eigenvectors
    for _ in range(_NUM_STEPS):
        mapped, along = matrices @ rotation, white @ rotation
        of_changes = (mapped * (mapped * rotation).sum(1, keepdim=True)).sum(0)
        cubes = along.pow(3)
        # Weighted by the ratio of the two statistics' noise.
        of_tails = (white.T @ cubes - 3 * len(white) * rotation) * ((cubes * along).mean(0) - 3) / 6
        left, _, right = torch.linalg.svd(of_changes + of_tails)
        rotation = left @ right
    return torch.matmul(whitening, rotation).float()


def _whitening(rows: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    whitening: Tensor = axes * variances.clamp(min=NARROWEST**2).rsqrt()
    return whitening
