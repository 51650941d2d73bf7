"""Closed-form experts. Each is fitted on sums of the clean rows' views, and scores rows at any level of blur.

Sums come by fold and add over ranks. A row is scored by what the other folds have taught.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers.learned.folds import NUM_FOLDS, Balance, Seats, without_each_fold
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Views, indicators
from torchmetrics_frontier.quantizers.learned.mixture import times

#: Covariances are compared along so many axes.
_COMPARED_AXES = 128
#: A gap between the sides' variances stands out if it is so many times what noise gives, and at least so large.
_BEYOND_NOISE, _LEAST_GAP = 1.15, 0.02
#: Shrinking keeps at least this share, which leaves the stack something to judge.
_LEAST_SHRUNK = 0.02
#: Maps views to scores in shape (folds, rows, any).
Scorer = Callable[[Views], Tensor]


class Expert(Protocol):
    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        """Over some clean rows."""

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        """From the totals over all rows."""


def by_side(seats: Seats) -> Tensor:
    """Multiply values in shape (folds, rows, any) by this to get their sums by fold and side."""
    return torch.stack([1 - seats.sides, seats.sides], 1) * seats.weights[:, None]


def by_cell(cells: Tensor, num_cells: int, seats: Seats) -> Tensor:
    """A number for each fold, side and cell."""
    lots = torch.arange(0, 2 * NUM_FOLDS, 2, device=cells.device)[:, None] + seats.sides
    return cells.add(lots[..., None], alpha=num_cells)


def counts_of(cells: Tensor, num_cells: int, seats: Seats) -> Tensor:
    """In shape (folds, sides, cells). Whole numbers add up alike in any order."""
    index, weights = by_cell(cells, num_cells, seats).flatten(), seats.weights[..., None].expand(cells.shape)
    return weights.new_zeros(2 * NUM_FOLDS * num_cells).index_add_(0, index, weights.flatten()).view(NUM_FOLDS, 2, -1)


def shrunk(sums: Tensor, kinds: Tensor) -> Tensor:
    """Sums with unit noise, shrunk towards their mean by James and Stein's rule, and less where they stand out.

    They have shape (folds, ...). `kinds` has shape (sums of a fold, kinds), and marks those that are judged together.
    """
    flat, counts = sums.flatten(1), kinds.sum(0)
    totals = flat @ kinds
    mean = (totals / counts * (1 - 4 * counts / totals.square()).relu()) @ kinds.T  # it must be twice its noise
    offsets = flat - mean
    squares, by_chance = offsets.square(), kinds @ (2 * counts.log1p())  # about the largest square that noise gives
    if_many = (1 - counts / (squares.minimum(2 + by_chance) @ kinds)).clamp(min=_LEAST_SHRUNK)
    return mean.addcmul(offsets, torch.maximum(if_many @ kinds.T, 1 - by_chance / squares)).view(sums.shape)


@dataclass(frozen=True)
class MeanDifferences:
    """For each group and scale of one block, its features weighted by the shrunk differences of the sides' means."""

    index: int
    widths: list[int]
    sizes: Sequence[int]

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        block = views.blocks[self.index]
        if block.cells is None:
            weights = by_side(seats)
            firsts, squares = weights @ block.features, seats.weights[:, None] @ block.features.square()
            return weights.sum(2, keepdim=True), firsts[:, :, None], squares
        num_cells, features = sum(block.sizes), block.features.flatten(0, 2)
        weights = seats.weights[..., None].expand(block.cells.shape).flatten()
        index = by_cell(block.cells, num_cells, seats).flatten()
        firsts, squares = (
            linalg.group_sums(values, index, 2 * NUM_FOLDS * num_cells, weights).view(NUM_FOLDS, 2, num_cells, -1)
            for values in (features, features.square())
        )
        return counts_of(block.cells, num_cells, seats), firsts, squares.sum(1)

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        counts, firsts, squares = map(without_each_fold, sums)
        counts, totals = counts[..., None], firsts.sum(1)
        means = totals / counts.sum(1).clamp(min=1)
        # With equal numbers on both sides, the other folds' surplus of rows gives a row's side away. This takes it out.
        differences = balance.difference(firsts) - balance.difference(counts) * means
        # One more row's worth keeps a feature that hardly varies in a cell from getting a large weight.
        deviations = (1 + (squares - totals * means).clamp(min=0) * balance.noise).sqrt()
        scales, groups = (indicators(widths, means.device) for widths in (self.sizes, self.widths))
        weights = shrunk(differences / deviations, torch.kron(scales, groups)) / deviations
        offsets = (weights * means) @ groups
        by_group = (weights[:, :1] * groups.T).mT
        starts = torch.arange(0, NUM_FOLDS * means.shape[1], means.shape[1], device=means.device)[:, None, None]

        def score(views: Views) -> Tensor:
            block = views.blocks[self.index]
            if block.cells is None:
                return times(block.features, by_group) - offsets
            index = block.cells + starts
            scores = times(embedding(index, weights.flatten(0, 1)).mul_(block.features), groups)
            own = embedding(index, offsets.flatten(0, 1))
            return (scores - (own if block.clarity is None else own.mul_(block.clarity))).flatten(2)

        return score


@dataclass(frozen=True)
class CellCounts:
    """At each scale, the log ratio of the sides' shrunk counts, averaged over the cells that may have made the row."""

    geometry: Geometry

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        return [counts_of(views.cells, sum(self.geometry.tree.sizes), seats)]

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        tree = self.geometry.tree
        contrasts = contrasts_of(sums[0], balance, tree.sizes)[:, tree.ancestors.T.contiguous()].mT
        return lambda views: times(views.posterior, contrasts).atanh()


def contrasts_of(counts: Tensor, balance: Balance, sizes: list[int]) -> Tensor:
    """For each fold and cell, (p − q)/(p + q) from the other folds, kept away from ±1."""
    others = without_each_fold(counts)
    deviations = (1 + others.sum(1) * balance.noise).sqrt()
    differences = shrunk(balance.difference(others) / deviations, indicators(sizes, counts.device)) * deviations
    return (differences / (balance.total(others) + 2)).clamp(-0.98, 0.98)


@dataclass(frozen=True)
class Discriminants:
    """Fisher's discriminants: of the columns, plain and with a ridge, and of the bands, plain and one by one."""

    geometry: Geometry

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        assert views.reading.columns is not None
        weights, bands = by_side(seats), views.bands.double()
        products = (bands * seats.weights[..., None]).flatten(0, 1).T @ bands.flatten(0, 1)
        return weights.sum(2, keepdim=True), weights @ views.reading.columns, weights.double() @ bands, products

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        geometry, (counts, columns, bands, products) = self.geometry, sums
        total, surplus, variances = counts.sum(), balance.difference(counts), geometry.variances
        of_columns, of_bands = columns.sum((0, 1)) / total, bands.sum((0, 1)) / total
        differences = without_each_fold(balance.difference(columns) - surplus * of_columns) @ geometry.principal
        ridges = variances.mean() * torch.arange(2, device=variances.device)

        covariance = products / total - of_bands.outer(of_bands)
        covariance += (1e-4 * covariance.diag() + 1e-9).diag()
        gaps = without_each_fold(balance.difference(bands) - surplus * of_bands)
        slopes = (
            torch.stack([torch.linalg.solve_ex(covariance, gaps.T).result.T, gaps / covariance.diag()], 1).float().mT
        )
        centre, usual = of_columns @ geometry.axes, of_bands.float()

        def discriminants(noise: float) -> Tensor:
            return differences[:, None] / (variances + ridges[:, None] + noise)

        sharp = (discriminants(0.0) @ geometry.principal.T).mT
        offsets = of_columns[None] @ sharp

        def score(views: Views) -> Tensor:
            if views.reading.columns is None:
                weights = (discriminants(views.noise)[..., : len(centre)] @ geometry.mixture.rotation).mT
                linear = times(views.reading.coordinates, weights) - centre[None] @ weights
            else:
                linear = times(views.reading.columns, sharp) - offsets
            return torch.cat([linear, times(views.bands - usual, slopes)], 2)

        return score


@dataclass(frozen=True)
class Covariances:
    """A quadratic form in the difference of the sides' covariances within cells, all shrunk but its largest part.

    That part is along the directions in which one side is wider than the other by more than noise can make it.
    """

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        white, weights = views.residuals[..., :_COMPARED_AXES], by_side(seats)
        fourth_powers = torch.linalg.vector_norm(white, dim=2, keepdim=True) ** 4
        products = (weights[..., None] * white[:, None]).mT @ white[:, None]
        return weights.sum(2)[..., None, None], products, (weights @ fourth_powers).sum()

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        counts, products, fourth_powers = sums
        width, total = products.shape[2], counts.sum()
        differences = balance.difference(products) - balance.difference(counts) * products.sum((0, 1)) / total
        weight = total * balance.real * balance.fake * (1 - 1 / NUM_FOLDS)
        differences = without_each_fold(differences).double() / weight
        # Noise alone spreads the eigenvalues over a semicircle of this radius.
        radius = 2 * (fourth_powers * balance.noise * (1 - 1 / NUM_FOLDS) / width).sqrt() / weight
        powers = torch.linalg.matrix_power(differences / (_BEYOND_NOISE * radius).clamp(min=_LEAST_GAP), 8)
        identity = torch.eye(width, dtype=powers.dtype, device=powers.device)
        largest = differences - torch.linalg.solve_ex(identity + powers, differences).result
        rest = differences - largest
        energy = rest.square().sum((1, 2), keepdim=True).clamp(min=1e-30)
        # The cube is for variances of 1 ± gap, whose inverses differ by more than the gap.
        forms: Tensor = (
            largest + largest @ largest @ largest + rest * (1 - width * radius**2 / 4 / energy).clamp(min=_LEAST_SHRUNK)
        ).float()

        def score(views: Views) -> Tensor:
            white = views.residuals[..., :width]
            squares = white.bmm(forms).mul_(white).sum(2, keepdim=True)
            return squares - (forms.diagonal(0, 1, 2) * views.gains[:width]).sum(1)[:, None, None]

        return score
