"""The axes along which a posterior falls apart most nearly into independent factors."""

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.gilbo.encoders.regression import NARROWEST

#: The residuals' second moments are regressed on so many inputs and their products.
_NUM_INPUTS = 16
_NUM_STEPS, _CLIP = 40, 4.0


def independent_axes(residuals: Tensor, inputs: Tensor) -> Tensor:
    """Axes, as columns, along which the `residuals` have unit variance and are as independent as can be.

    They jointly diagonalize the ways in which the covariance changes with the `inputs`.
    Where that leaves a choice, they make the residuals least like a Gaussian, as independent component analysis does.
    """
    variances, axes = torch.linalg.eigh(residuals.double().T @ residuals.double() / len(residuals))
    whitening = (axes * variances.clamp(min=NARROWEST**2).rsqrt()).float()
    white = (residuals @ whitening).clamp(-_CLIP, _CLIP)
    leading = inputs[:, :_NUM_INPUTS].double()
    leading = ((leading - leading.mean(0)) / leading.std(0).clamp(min=1e-9)).clamp(-_CLIP, _CLIP)
    features = torch.cat([leading, (leading[:, :, None] * leading[:, None]).flatten(1)], 1)
    squares, directions = linalg.principal_axes(features.sub_(features.mean(0)), torch.float64)
    is_resolved = squares > 1e-6 * squares[0]
    # Each entry of these has about unit noise.
    causes = (features @ (directions[:, is_resolved] * squares[is_resolved].rsqrt())).T.float().contiguous()
    matrices = torch.stack([linalg.product(causes, white * column[:, None]) for column in white.T], 1)

    rotation = torch.linalg.eigh((matrices @ matrices).sum(0).double()).eigenvectors.float()
    for _ in range(_NUM_STEPS):
        mapped, along = matrices @ rotation, white @ rotation
        of_changes = (mapped * (mapped * rotation).sum(1, keepdim=True)).sum(0)
        cubes = along**3
        # Weighted by the ratio of the two statistics' noise.
        of_tails = (white.T @ cubes - 3 * len(white) * rotation) * ((cubes * along).mean(0) - 3) / 6
        left, _, right = torch.linalg.svd(of_changes + of_tails)
        rotation = left @ right
    return torch.matmul(whitening, rotation)
