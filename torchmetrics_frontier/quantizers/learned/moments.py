"""Closed-form experts. They find small differences that are spread over many directions, which networks miss."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers.learned.geometry import Block, Views
from torchmetrics_frontier.quantizers.learned.task import NUM_FOLDS, Task, own_fold, without_each_fold

#: Ridge penalties, in units of the mean variance. The stack blends them.
_PENALTIES = (0.0, 0.3, 3.0)
#: Covariances are compared along so many axes.
_COMPARED_AXES = 128


@dataclass(frozen=True)
class MeanDifferences:
    """For each group of each block, its features weighted by the shrunk differences between the sides' means.

    A block's `weights` have shape (folds, cells, features).
    """

    weights: list[Tensor]

    @classmethod
    def fit(cls, task: Task) -> "MeanDifferences":
        return cls([_weights(block, task) for block in task.views.blocks])

    def __call__(self, views: Views, folds: Tensor) -> Tensor:
        return torch.cat([_weighted(*parts, folds) for parts in zip(views.blocks, self.weights, strict=True)], 1)


def _weighted(block: Block, weights: Tensor, folds: Tensor) -> Tensor:
    if block.num_cells == 1:  # these can be wide, and a product for all folds is cheaper than a copy for each row
        by_group = torch.block_diag(*weights[:, 0].split(block.group_widths, 1))
        return own_fold(linalg.product(block.features, by_group.T).unflatten(1, (-1, NUM_FOLDS)).mT, folds)
    terms = weights.flatten(0, 1).index_select(0, folds * block.num_cells + block.cells).mul_(block.features)
    return torch.stack([group.sum(1) for group in terms.split(block.group_widths, 1)], 1)


def _weights(block: Block, task: Task) -> Tensor:
    index, shape = task.folds * block.num_cells + block.cells, (NUM_FOLDS, block.num_cells, -1)

    def sums(rows: Tensor, weights: Tensor) -> Tensor:
        return without_each_fold(linalg.group_sums(rows, index, NUM_FOLDS * block.num_cells, weights).view(shape))

    differences = sums(block.features, task.signs)
    if block.are_strata:
        # With equal numbers on both sides, the other folds' surplus gives a row's side away. This takes it out.
        ones = task.signs.new_ones(len(index), 1)
        differences -= (
            sums(ones, task.signs) * sums(block.features, task.weights) / sums(ones, task.weights).clamp(min=1e-6)
        )
    squares = linalg.group_squares(block.features, block.cells, block.num_cells, task.noise)
    # One more row's worth keeps a feature that hardly varies in a cell from getting a large weight.
    deviations = (1 + squares * (1 - 1 / NUM_FOLDS)).sqrt()
    groups = (differences / deviations).split(block.group_widths, 2)
    return torch.cat([_shrunk(group) for group in groups], 2) / deviations


def _shrunk(sums: Tensor) -> Tensor:
    """Sums with unit noise, shrunk towards their mean by James and Stein's rule, and less where they stand out."""
    count = sums[0].numel()
    mean = sums.mean((1, 2), keepdim=True)
    mean = mean * (1 - 4 / (count * mean.square())).clamp(min=0)  # it must be twice its noise
    squares = (sums - mean).square()
    by_chance = 2 * math.log(1 + count)  # about the largest square that noise gives
    if_many = 1 - 1 / squares.clamp(max=2 + by_chance).mean((1, 2), keepdim=True)
    # The floor leaves the stack something to judge.
    return mean + (sums - mean) * torch.maximum(if_many, 1 - by_chance / squares).clamp(min=0.02)


@dataclass(frozen=True)
class Discriminants:
    """Fisher's discriminants, which allow for correlations: of the bands, and of the columns under each penalty."""

    of_columns: Tensor
    of_bands: Tensor

    @classmethod
    def fit(cls, task: Task) -> "Discriminants":
        # In float64, since products of so few rows round differently for another number of threads.
        axes, variances = task.geometry.principal.double(), task.geometry.variances.double()
        differences = without_each_fold(task.sums_by_fold(task.views.columns, task.signs)).double() @ axes
        of_columns = [(differences / (variances + penalty * variances.mean())) @ axes.T for penalty in _PENALTIES]

        bands = task.views.bands
        precision = torch.linalg.pinv(bands.double().T @ bands.double(), rtol=1e-6, hermitian=True).float()
        of_bands = without_each_fold(task.sums_by_fold(bands, task.signs)) @ precision
        return cls(torch.stack(of_columns, 1).flatten(0, 1).float(), of_bands)

    def __call__(self, views: Views, folds: Tensor) -> Tensor:
        of_columns = linalg.product(views.columns, self.of_columns.T).reshape(len(folds), NUM_FOLDS, -1)
        of_bands = linalg.product(views.bands, self.of_bands.T)
        return own_fold(torch.cat([of_columns, of_bands[:, :, None]], 2), folds)


@dataclass(frozen=True)
class CovarianceDifference:
    """Two quadratic forms for each fold: the difference between the sides' covariances, and its largest part.

    That part is along the directions in which one side is wider than the other by more than noise can make it.
    """

    forms: Tensor

    @classmethod
    def fit(cls, task: Task) -> "CovarianceDifference":
        white, total = task.views.residuals[:, :_COMPARED_AXES], task.weights.sum() * (1 - 1 / NUM_FOLDS)
        parts = (task.folds == fold for fold in range(NUM_FOLDS))
        by_fold = torch.stack([(white[part] * task.signs[part, None]).T @ white[part] for part in parts])
        differences = without_each_fold(by_fold).double() / total
        gaps, directions = torch.linalg.eigh(differences)
        # Noise alone fills a semicircle of radius 2√noise. Past it, this is the gap that a direction really has.
        noise = (white.square().sum(1).double().square() * task.noise).sum() / (total**2 * white.shape[1])
        shrunk = (gaps.sign() * (gaps.square() - 4 * noise).clamp(min=0).sqrt()).clamp(-0.9, 0.9)
        largest = (directions * (shrunk / (1 - shrunk.square()))[:, None]) @ directions.mT  # for variances of 1 ± gap
        return cls(torch.stack([differences, largest], 1).float())

    def __call__(self, views: Views, folds: Tensor) -> Tensor:
        scores = views.residuals.new_empty(len(folds), 2)
        for fold, forms in enumerate(self.forms):
            white = views.residuals[folds == fold, :_COMPARED_AXES]
            scores[folds == fold] = (linalg.product(white, forms) * white).sum(2).T - forms.diagonal(0, 1, 2).sum(1)
        return scores
