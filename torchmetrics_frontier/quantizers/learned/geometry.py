"""Views of the rows, fitted on a bounded sample in which the sides are pooled. So they also serve an exact test.

Only the scaling of the columns knows of the sides, through their rounding and the real rows' radius.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers.learned.columns import Coding, Scaling
from torchmetrics_frontier.quantizers.learned.mixture import CLIP, Frames, Mixture, Tree, oriented, times

#: So many principal components are kept as coordinates, and so many of them place the cells.
_NUM_AXES, NUM_LEADING = 384, 128
#: With more rows and columns than this, all components would take too long, and only the kept ones are found.
_MAX_DECOMPOSED = 2560
#: How many axes are whitened within each cell, and how many of those are multiplied in pairs.
_NUM_LOCAL, _NUM_PAIRED = 32, 9
_LOCAL_CLIP = 3.0
#: Energy is measured in so many bands of equal width, of which the first is cut further.
_NUM_BANDS, _NUM_LOCAL_BANDS, _FIRST_BANDS = 8, 4, (8, 16, 32, 64)
#: Differences tend to be of one size within each of these stretches of a spectrum.
STRETCHES = (0, 16, 64, 192, 512, 1024)
#: An axis with less than this share of its columns' variance is rounding noise.
_RESOLUTION = 1e-5
#: For directions in which the rows differ only between cells.
_WITHIN_CELLS = 1e-4


class Reading(NamedTuple):
    """Rows in shape (folds, rows, ...). Blur is added to the `coordinates`, so blurred rows have no more than those.

    Attributes:
        coordinates: Along the axes of the spread within cells, in units of the radius.
        conditions: As they were fed. Without any, this has no columns.
        columns: The scaled columns.
        codes: Their codes.
    """

    coordinates: Tensor
    conditions: Tensor
    columns: Tensor | None = None
    codes: Tensor | None = None


class Block(NamedTuple):
    """Features whose means are compared between the sides, in shape (folds, rows, [scales,] features).

    Attributes:
        widths: Those of its groups of features. A group is of one kind, and gets one score at each scale.
        cells: Each row's cell at each scale, if the means are compared within cells. There are `sizes` of them.
        clarity: How much of the clean features' means is left under the blur, from 0 to 1.
        are_strata: Whether the cells are conditions, which users often give to both sides in equal numbers.
    """

    features: Tensor
    widths: list[int]
    cells: Tensor | None = None
    sizes: Sequence[int] = (1,)
    clarity: Tensor | None = None
    are_strata: bool = False


class Views(NamedTuple):
    """What the experts see of some rows at one level.

    Attributes:
        noise: The variance of the blur.
        posterior: Each finest cell's chance to have made the row.
        cells: The likeliest cell at each scale.
        residuals: The expected whitened offsets of the clean rows from their cells, whose variances are `gains`.
        bands: The logarithm of their energy in bands of the spectrum.
        blocks: Moments of these, over all rows and within the cells of each scale.
    """

    reading: Reading
    noise: float
    posterior: Tensor
    cells: Tensor
    residuals: Tensor
    gains: Tensor
    bands: Tensor
    blocks: list[Block]


@dataclass(frozen=True)
class Geometry:
    """The fitted maps from rows to views.

    Attributes:
        principal: Maps the columns to all their principal components, which have these `variances`.
        axes: Maps them to the coordinates.
        bands: Averages the coordinates in bands. `local_bands` does that for those of a cell.
        noise_scales: How many times as strong the blur must be along each axis, for rows that the axes were fitted on.
    """

    scaling: Scaling
    coding: Coding
    principal: Tensor
    variances: Tensor
    axes: Tensor
    mixture: Mixture
    tree: Tree
    frames: Frames
    bands: Tensor
    local_bands: Tensor
    noise_scales: Tensor

    @classmethod
    def fit(cls, columns: Tensor, scaling: Scaling, generator: torch.Generator) -> Geometry:
        """From the sample's scaled `columns`."""
        coding, (variances, principal) = Coding.fit(columns), _principal_axes(columns, generator)
        points = linalg.product(columns, _for_clustering(scaling)[:, None] * principal[:, :NUM_LEADING])
        tree, cells = Tree.fit(points)
        kept = principal[:, :_NUM_AXES]
        mixture = Mixture.fit(columns, kept, variances[:_NUM_AXES], cells, tree.sizes[-1], _WITHIN_CELLS)
        axes, centres = kept @ mixture.rotation, mixture.means[:, :_NUM_LOCAL]
        offsets = linalg.product(columns, axes[:, :_NUM_LOCAL]) - centres[cells]
        frames = Frames.fit(offsets, cells, centres, tree.membership)
        bands = _bands(axes.shape[1], _NUM_BANDS, _FIRST_BANDS, axes.device)
        local_bands = _bands(centres.shape[1], _NUM_LOCAL_BANDS, (), axes.device)
        noise_scales = (_overstatement(variances, len(columns)) @ mixture.rotation.square()).sqrt()
        maps = principal, variances, axes, mixture, tree, frames, bands, local_bands, noise_scales
        return cls(scaling, coding, *maps)

    def read(self, rows: Tensor) -> Reading:
        """It overwrites `rows`."""
        samples, conditions = rows.tensor_split([len(self.axes)], 2)
        columns = self.scaling(samples.contiguous())
        return Reading(times(columns, self.axes), conditions, columns, self.coding(columns))

    def views(self, reading: Reading, noise: float = 0.0) -> Views:
        coordinates, mixture = reading.coordinates, self.mixture.blurred(noise)
        logits = mixture.logits(coordinates)
        posterior = chances(logits)
        cells = embedding(logits.argmax(2), self.tree.ancestors)
        residuals = mixture.whitened(times(posterior, -mixture.means).add_(coordinates))
        bands = log_energies(times(residuals.square(), self.bands) - mixture.gains @ self.bands)
        if len(self.variances) > _NUM_AXES or len(self.axes) > _MAX_DECOMPOSED:
            bands = torch.cat([bands, self._energy_of_the_rest(reading)], 2)
        blocks = [
            Block(residuals, widths_of(STRETCHES, residuals.shape[2])),
            self.local_moments(coordinates, cells, noise),
        ]
        return Views(reading, noise, posterior, cells, residuals, mixture.gains, bands, blocks)

    def whitened(self, views: Views) -> tuple[Tensor, Tensor]:
        """The expected whitened principal components of the clean rows, and their variances."""
        variances = self.variances[: self.axes.shape[1]]
        white = views.reading.coordinates @ (self.mixture.rotation.T * (variances.sqrt() / (variances + views.noise)))
        return white.clamp_(-CLIP, CLIP), variances / (variances + views.noise)

    def _energy_of_the_rest(self, reading: Reading) -> Tensor:
        """Along the axes that are not kept."""
        if reading.columns is None:
            return torch.zeros_like(reading.coordinates[..., :1])
        kept = torch.linalg.vector_norm(reading.coordinates, dim=2, keepdim=True).square()
        rest: Tensor = torch.linalg.vector_norm(reading.columns, dim=2, keepdim=True).square() - kept
        return (rest.clamp(min=0) + _RESOLUTION * self.variances.sum()).log()

    def local_moments(self, coordinates: Tensor, cells: Tensor, noise: float) -> Block:
        white, gains = self.frames.whitened(coordinates[..., :_NUM_LOCAL], cells, noise)
        white = white.clamp_(-_LOCAL_CLIP, _LOCAL_CLIP)
        squares = embedding(cells, -gains).addcmul_(white, white)
        energies = log_energies(times(squares, self.local_bands))
        seconds = [squares[..., :_NUM_PAIRED], *products(white[..., :_NUM_PAIRED])]
        widths = [white.shape[3], sum(part.shape[3] for part in seconds), energies.shape[3]]
        clarity = embedding(cells, gains.square().mean(1, keepdim=True))
        return Block(torch.cat([white, *seconds, energies], 3), widths, cells, self.tree.sizes, clarity)


def _principal_axes(centred: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The descending variances of the components, and their axes."""
    if min(centred.shape) > _MAX_DECOMPOSED:
        basis = linalg.leading_subspace(centred, _NUM_AXES, generator)
        variances, axes = _principal_axes(centred @ basis, generator)
        return variances, basis @ axes
    # Narrow products round differently for another number of threads, and cost little in float64.
    squares, axes = linalg.principal_axes(centred, torch.float64 if min(centred.shape) <= 128 else torch.float32)
    of_columns = (axes.square() @ squares.float()) @ axes.square()
    # With more columns than rows, each axis is a sum of rows, and has the rounding of the largest.
    of_all = squares[0] * (1 / len(axes) if len(axes) > len(centred) else 1e-10)
    is_resolved = squares > _RESOLUTION * (of_columns + of_all)
    is_resolved[:1] = True
    kept = is_resolved.nonzero()[:, 0]
    return (squares[kept] / len(centred)).float().clamp(min=1e-20), oriented(axes[:, kept])


def _overstatement(variances: Tensor, num_rows: int) -> Tensor:
    """How many times as much the fitted rows vary along each kept axis as new rows would (Ledoit and Péché 2011).

    With few rows for their width, the axes know where each clean row lies, and so would undo some of the blur. The
    variance of the noise is multiplied by this to make up for it.
    """
    kept = variances[:_NUM_AXES, None]
    gaps, height = variances - kept, kept * num_rows**-0.5
    weights = variances / (gaps.square() + height.square()).clamp(min=1e-36) / num_rows
    factors: Tensor = (1 - (weights * gaps).sum(1)).square() + (weights * height).sum(1).square()
    return factors.clamp(min=1)


def _for_clustering(scaling: Scaling) -> Tensor:
    """Weights that take the columns halfway to one scale. Their own scales often say which of them matter most."""
    relative = scaling.spreads / linalg.quantile(scaling.spreads, 0.75).clamp(min=1e-20)
    return relative.sqrt().clamp(0.1, 10) / relative.clamp(min=1e-12)


def chances(logits: Tensor) -> Tensor:
    """Without the floor, they would become denormal numbers, which a CPU multiplies a hundred times as slowly."""
    return (logits - logits.amax(-1, keepdim=True)).clamp_(min=-40).softmax(-1)


def log_energies(surplus: Tensor) -> Tensor:
    """Of the mean squares in excess of those expected. The constant keeps a row at its cell's mean finite."""
    return (surplus + 1.01).log_()


def products(values: Tensor) -> list[Tensor]:
    """Those of all pairs of different columns: each with the next, with the one after, and so on around the circle."""
    width = values.shape[-1]
    twice = torch.cat([values, values[..., : width // 2]], -1)
    return [values * twice[..., step : step + width] for step in range(1, 1 + width // 2)]


def _bands(width: int, count: int, also_cut_at: tuple[int, ...], device: torch.device) -> Tensor:
    starts = {*(width * band // count for band in range(count)), *also_cut_at}
    members = indicators(widths_of(tuple(sorted(starts)), width), device)
    return members / members.sum(0)


def widths_of(starts: tuple[int, ...], total: int) -> list[int]:
    return [stop - start for start, stop in pairwise([*(start for start in starts if start < total), total])]


def indicators(widths: Sequence[int], device: torch.device) -> Tensor:
    """In shape (entries, groups), for consecutive groups of these widths."""
    ones = torch.ones(max(widths), 1, device=device)
    members: Tensor = torch.block_diag(*(ones[:width] for width in widths))
    return members
