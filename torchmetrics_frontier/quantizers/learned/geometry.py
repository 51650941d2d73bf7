"""Views of the rows that were fitted without a look at their sides."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import cached_blocks
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.memory import allocate, allocate_like
from torchmetrics_frontier.quantizers.learned.columns import Bends, Columns, Standardized
from torchmetrics_frontier.quantizers.learned.dependence import Dependence, Pairs, fit_dependence, whitening_for
from torchmetrics_frontier.quantizers.learned.hierarchy import Frames, cells_of, centres_at_all_scales

#: How many principal components place the cells, and how many axes are kept. Wider rows keep the first half of that
#: number, and the other half is spread over the rest of the spectrum.
_NUM_LEADING, _NUM_AXES = 128, 384
#: With more rows and columns than this, all components would take too long. The leading ones are then kept, and
#: random directions stand for the rest.
_MAX_DECOMPOSED = 2560
#: How many axes are whitened within each cell, and how many of those are multiplied in pairs.
_NUM_LOCAL, _NUM_PAIRED = 32, 10
#: So many canonical axes of the samples are multiplied with each of the condition's.
_NUM_LEADING_PAIRS = 16
#: Energy is measured in so many bands of equal width.
_NUM_BANDS = 8
#: Differences tend to be of one size within each of these stretches of a spectrum.
_STRETCHES = (0, 16, 64, 256)
#: An axis with less than this share of its columns' variance is rounding noise.
_RESOLUTION = 1e-5
#: Whitened values are clipped here, so that no few rows decide a moment.
_CLIP, _LOCAL_CLIP = 5.0, 3.0


@dataclass(frozen=True)
class Block:
    """Features whose means are compared between the sides in each cell. Those of a group are of one kind.

    The features are centred in each cell, unless they come so or count its rows. `are_strata` says that the cells are
    groups of conditions, which users often give to both sides in exactly equal numbers.
    """

    features: Tensor
    group_widths: list[int]
    cells: Tensor
    num_cells: int = 1
    needs_centring: bool = True
    are_strata: bool = False

    def means(self) -> Tensor:
        return linalg.group_means(self.features, self.cells, self.num_cells)

    def subtract(self, means: Tensor) -> None:
        blocks = cached_blocks(self.features)
        for features, cells in zip(blocks, self.cells.split(len(blocks[0])), strict=True):
            features.sub_(means if self.num_cells == 1 else means.index_select(0, cells))


@dataclass(frozen=True)
class Views:
    """What the experts see of some rows.

    Attributes:
        columns: The standardized columns.
        leading: The leading principal components.
        coordinates: Those along the axes of the spread within the finest cells.
        residuals: The same, from each row's cell's mean and whitened.
        bands: The logarithm of the residuals' energy in bands of the spectrum.
        blocks: Moments of all these, over all rows and within the cells of each scale.
        with_conditions: A few columns on how the samples and their conditions go together, or none.
        condition_components: The whitened components of conditions that are vectors, or none.
    """

    columns: Tensor
    leading: Tensor
    coordinates: Tensor
    residuals: Tensor
    bands: Tensor
    blocks: list[Block]
    with_conditions: Tensor
    condition_components: Tensor


@dataclass(frozen=True)
class Geometry:
    """The fitted maps from rows to views.

    Attributes:
        principal: Maps the centred columns to all their principal components, which have these `variances`.
        within: Maps them to the coordinates. `to_leading` maps those to the leading components.
        cell_means: The coordinates' means in the finest cells. `deviations` is their spread around those.
        centres: The cells of each scale, among the leading components. Each scale also has `frames`.
        dependence: How the samples depend on their conditions, if the rows end with those.
        block_means: What centres each block that needs it.
    """

    columns: Columns
    mean: Tensor
    bends: Bends
    principal: Tensor
    variances: Tensor
    within: Tensor
    to_leading: Tensor
    cell_means: Tensor
    deviations: Tensor
    centres: list[Tensor]
    frames: list[Frames]
    dependence: Dependence | None
    block_means: list[Tensor]

    @classmethod
    def fit(
        cls, rows: Standardized, layout: Layout, sampled_share: float, generator: torch.Generator
    ) -> tuple["Geometry", Views]:
        """Also returns the views of `rows`."""
        columns, conditions = rows.columns, rows.conditions
        variances, principal = _principal_axes(columns, generator)
        leading = linalg.product(columns, principal[:, :_NUM_LEADING])
        centres = centres_at_all_scales(leading)
        cells = cells_of(leading, centres)

        kept = _kept_axes(len(variances))
        means = linalg.group_means(columns, cells[-1], len(centres[-1])) @ principal[:, kept]
        shares = cells[-1].bincount(minlength=len(means)) / len(columns)
        deviations, rotation = _axes_within_cells(variances[kept], means, shares)
        within, to_leading = principal[:, kept] @ rotation, rotation[:_NUM_LEADING].T
        coordinates = linalg.product(columns, within)
        local = coordinates[:, :_NUM_LOCAL].contiguous()
        frames = [Frames.fit(local, index, len(scale)) for index, scale in zip(cells, centres, strict=True)]

        maps = principal, variances, within, to_leading, means @ rotation, deviations, centres, frames
        dependence = None
        if layout.condition:
            dependence = fit_dependence(
                layout.condition, columns, whitening_for(principal, variances), conditions, sampled_share
            )
        geometry = cls(rows.scaling, rows.mean, Bends.fit(columns), *maps, dependence, block_means=[])
        views = geometry._uncentred(columns, leading, coordinates, cells, conditions)
        geometry = replace(geometry, block_means=[block.means() for block in _uncentred_blocks(views)])
        return geometry, geometry._centred(views)

    def __call__(self, rows: Tensor) -> Views:
        """It may overwrite `rows`."""
        rows, conditions = rows.tensor_split([len(self.mean)], 1)
        columns = self.columns.in_place(rows).sub_(self.mean)
        coordinates = linalg.product(columns, self.within)
        leading = linalg.product(coordinates, self.to_leading)
        return self._centred(
            self._uncentred(columns, leading, coordinates, cells_of(leading, self.centres), conditions)
        )

    def _uncentred(
        self, columns: Tensor, leading: Tensor, coordinates: Tensor, cells: list[Tensor], conditions: Tensor
    ) -> Views:
        residuals = torch.index_select(-self.cell_means, 0, cells[-1], out=allocate_like(coordinates))
        residuals.add_(coordinates).div_(self.deviations).clamp_(-_CLIP, _CLIP)
        bands = _log_energies(residuals, also_cut_at=(8, 16, 32, 64))
        whitened = torch.mul(leading, self.variances[:_NUM_LEADING].rsqrt(), out=allocate_like(leading))
        whitened.clamp_(-_CLIP, _CLIP)
        everywhere = torch.zeros_like(cells[0])
        blocks = [Block(columns, [columns.shape[1]], everywhere, needs_centring=False)]
        blocks += [Block(view, [view.shape[1]], everywhere) for view in (self.bends(columns), bands)]
        blocks += [Block(view, _widths(_STRETCHES, view.shape[1]), everywhere) for view in (whitened, residuals)]
        local = coordinates[:, :_NUM_LOCAL].contiguous()
        for frames, index in zip(self.frames, cells, strict=True):
            num_cells = len(frames.means)
            blocks.append(Block(*_local_moments(frames(local, index)), index, num_cells))
            blocks.append(Block(leading.new_ones(len(index), 1), [1], index, num_cells, needs_centring=False))
        if self.dependence is None:
            return Views(columns, leading, coordinates, residuals, bands, blocks, conditions, conditions)
        pairs, places = self.dependence(columns, conditions), one_hot(cells[-2], len(self.centres[-2])).float()
        blocks += _blocks_of_pairs(pairs, whitened, places)
        leading_pairs = [pairs.samples[:, :_NUM_LEADING_PAIRS], pairs.conditions[:, :_NUM_LEADING_PAIRS], pairs.fit]
        return Views(
            columns, leading, coordinates, residuals, bands, blocks, torch.cat(leading_pairs, 1), pairs.components
        )

    def _centred(self, views: Views) -> Views:
        for block, means in zip(_uncentred_blocks(views), self.block_means, strict=True):
            block.subtract(means)
        return views


def _uncentred_blocks(views: Views) -> list[Block]:
    return [block for block in views.blocks if block.needs_centring]


def _principal_axes(centred: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The descending variances of the components, and their axes."""
    if min(centred.shape) > _MAX_DECOMPOSED:
        leading = linalg.leading_subspace(centred, _NUM_AXES // 2, generator)
        others = torch.randn(leading.shape, generator=generator, device="cpu").to(leading)
        basis = torch.linalg.qr(torch.cat([leading, others], 1).double()).Q.float()
        variances, axes = _principal_axes(centred @ basis, generator)
        return variances, basis @ axes
    # Narrow products round differently for another number of threads, and cost little in float64.
    squares, axes = linalg.principal_axes(centred, torch.float64 if min(centred.shape) <= 128 else torch.float32)
    of_columns = (axes.square() @ squares.float()) @ axes.square()
    is_resolved = squares > _RESOLUTION * (of_columns + squares[0] / len(axes))
    return (squares[is_resolved] / len(centred)).float(), axes[:, is_resolved]


def _kept_axes(count: int) -> Tensor:
    if count <= _NUM_AXES:
        return torch.arange(count)
    half = _NUM_AXES // 2
    return torch.cat([torch.arange(half), torch.linspace(half, count - 1, half).round().long()])


def _axes_within_cells(variances: Tensor, means: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The descending deviations of components around their cells' means, and the rotation to their axes."""
    between = means.double() * shares.sqrt()[:, None]
    # The floor is for directions in which the rows differ only between cells.
    floors = 1e-4 * variances.double()
    within, axes = torch.linalg.eigh((variances + floors).diag() - between.T @ between)
    return within.maximum(floors @ axes.square()).sqrt().flip(0).float(), axes.flip(1).float()


def _blocks_of_pairs(pairs: Pairs, whitened: Tensor, places: Tensor) -> list[Block]:
    """Moments of samples and conditions together, and those of the samples within each group of conditions."""
    samples, conditions, fit, groups, num_groups, _ = pairs
    outer = samples[:, :_NUM_LEADING_PAIRS, None] * conditions[:, None, :_NUM_LEADING_PAIRS]
    together = [*fit.split(1, 1), (samples - conditions).square(), (samples + conditions).square(), outer.flatten(1)]
    together += [conditions, conditions.square()]
    within = [fit, samples, samples.square(), whitened[:, :_NUM_LOCAL], whitened[:, :_NUM_LOCAL].square(), places]
    return [
        Block(torch.cat(together, 1), [part.shape[1] for part in together], torch.zeros_like(groups)),
        Block(torch.cat(within, 1), [part.shape[1] for part in within], groups, num_groups, are_strata=True),
        Block(samples.new_ones(len(groups), 1), [1], groups, num_groups, needs_centring=False),
    ]


def _local_moments(white: Tensor) -> tuple[Tensor, list[int]]:
    """The features and the widths of their groups. They are written in place, since joining them takes as long."""
    energies, width = _log_energies(white), white.shape[1]
    widths = [width, width, math.comb(min(width, _NUM_PAIRED) + 1, 2), energies.shape[1]]
    features = allocate((len(white), sum(widths)), white.dtype, white.device)
    firsts, squares, paired, bands = features.split(widths, 1)
    firsts.copy_(white.clamp_(-_LOCAL_CLIP, _LOCAL_CLIP))
    torch.mul(white, white, out=squares)
    paired.copy_(products(white[:, :_NUM_PAIRED]))
    bands.copy_(energies)
    return features, widths


def products(values: Tensor) -> Tensor:
    """Those of all pairs of columns, each with itself too."""
    width = values.shape[1]
    paired = allocate((len(values), math.comb(width + 1, 2)), values.dtype, values.device)
    for first, part in enumerate(paired.split(list(range(width, 0, -1)), 1)):
        torch.mul(values[:, first : first + 1], values[:, first:], out=part)
    return paired


def _log_energies(white: Tensor, also_cut_at: tuple[int, ...] = ()) -> Tensor:
    width = white.shape[1]
    starts = {*(width * band // _NUM_BANDS for band in range(_NUM_BANDS)), *also_cut_at}
    bands = white.split(_widths(tuple(sorted(starts)), width), 1)
    means = [torch.linalg.vector_norm(band, dim=1).square() / band.shape[1] for band in bands]
    return torch.stack(means, 1).add_(0.01).log_()  # the constant keeps a row at its cell's mean finite


def _widths(starts: tuple[int, ...], total: int) -> list[int]:
    return [stop - start for start, stop in pairwise([*(start for start in starts if start < total), total])]
