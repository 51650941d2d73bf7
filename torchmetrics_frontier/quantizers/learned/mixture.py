"""Gaussian models of the pooled rows. Blur adds to their variances, so one fit serves every level."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.quantizers.kmeans import lloyd, search_from

_NUM_CELLS = (2, 8, 24, 64, 128)
#: A scale is left out if its cells would hold fewer rows on average.
_ROWS_PER_CELL = 20
#: So many small cells are merged into the larger ones. k-means at each scale would miss some modes and split others.
_NUM_SEEDS = 256
#: Merging needs no more rows than this.
_CLUSTERED_ROWS = 10_000
#: A cell's covariance is shrunk to that of all cells, which counts as so many rows.
_PRIOR_ROWS = 4.0
#: Whitened values are clipped here, so that no few rows decide a moment.
CLIP = 5.0


class Tree(NamedTuple):
    """Nested cells. `ancestors` has each finest cell's cell at each scale, numbered on from one scale to the next."""

    ancestors: Tensor
    sizes: list[int]

    @classmethod
    def fit(cls, points: Tensor) -> tuple[Tree, Tensor]:
        """Also gives the points' finest cells. They come in a random order, so the first ones are the seeds."""
        some = points[:_CLUSTERED_ROWS]
        starts = some[: max(1, min(_NUM_SEEDS, len(some) // 4))]
        sizes = [size for size in _NUM_CELLS if size * _ROWS_PER_CELL <= len(some)] or [min(2, len(starts))]
        ones = some.new_ones(len(some))
        seeds, cells = lloyd(some, ones, starts, search_from(some, starts))
        wide = seeds.double()
        table = torch.cat([wide @ wide.T, linalg.group_counts(cells, len(seeds))[:, None]], 1).cpu().numpy()
        labels = _merged(table[:, :-1], table[:, -1] + 1e-3, sizes)
        ancestors = labels[np.unique(labels[:, -1], return_index=True)[1]] + np.cumsum([0, *sizes[:-1]])
        both = torch.from_numpy(np.r_[labels, ancestors]).to(points.device)
        return cls(both[len(labels) :], sizes), both[:, -1][search_from(points, starts)(seeds)]

    @property
    def membership(self) -> Tensor:
        """Which finest cells each cell holds, in shape (cells, finest cells)."""
        cells = torch.arange(sum(self.sizes), device=self.ancestors.device)
        return (self.ancestors == cells[:, None, None]).any(2).float()


def _merged(gram: Floats, counts: Floats, sizes: list[int]) -> Integers:
    """From the products of some centres, each one's cell at each of the sizes, by Ward's method.

    SciPy's takes no weights. Merging all mutual nearest neighbours at once gives the same tree as one pair at a time.
    """
    names, merges = np.arange(len(gram)), [np.empty((3, 0))]
    while len(names) > 1:
        norms, places = gram.diagonal(), np.arange(len(names))
        costs = (norms[:, None] + norms - gram - gram.T) / (1 / counts[:, None] + 1 / counts)
        costs = np.maximum(costs, costs.T)  # exactly symmetric, so that the cheapest pair is always mutual
        np.fill_diagonal(costs, np.inf)
        nearest = costs.argmin(1)
        kept = np.flatnonzero((nearest[nearest] == places) & (nearest > places))
        gone = nearest[kept]
        merges.append(np.stack([costs[kept, gone], names[kept], names[gone]]))
        counts[kept] += counts[gone]
        for lines in (gram, gram.T):
            lines[kept] += (lines[gone] - lines[kept]) * (counts[gone] / counts[kept])[:, None]
        left = np.delete(places, gone)
        gram, counts, names = gram[left][:, left], counts[left], names[left]

    heights, *pairs = np.hstack(merges)
    kept, gone = np.array(pairs, np.int64)[:, np.argsort(heights, kind="stable")]
    by_size = []
    for size in sizes:
        roots, count = np.arange(len(kept) + 1), len(kept) + 1 - size
        roots[gone[:count]] = kept[:count]
        while (roots != roots[roots]).any():
            roots = roots[roots]
        by_size.append(np.unique(roots, return_inverse=True)[1])
    return np.stack(by_size, 1)


@dataclass(frozen=True)
class Mixture:
    """Gaussians that share a covariance. Its axes are the `rotation` of the points, and its `variances` descend."""

    rotation: Tensor
    variances: Tensor
    means: Tensor
    log_shares: Tensor

    @classmethod
    def fit(cls, rows: Tensor, axes: Tensor, variances: Tensor, cells: Tensor, num_cells: int, floor: float) -> Mixture:
        """In the span of some principal `axes`. At least the share `floor` of their `variances` is within cells."""
        counts = linalg.group_counts(cells, num_cells)[:, None]
        means = linalg.group_sums(rows, cells, num_cells, rows.new_ones(len(rows))) @ axes / counts.clamp(min=1)
        between, floors = means.double() * (counts.double() / len(rows)).sqrt(), floor * variances.double()
        within, turn = torch.linalg.eigh((variances + floors).diag() - between.T @ between)
        within, turn = within.maximum(floors @ turn.square()).flip(0).float(), oriented(turn.flip(1)).float()
        return cls(turn, within, means @ turn, (counts[:, 0] + 1e-6).div(len(rows)).log())

    def blurred(self, noise: float) -> Blurred:
        """`noise` is the variance of the blur."""
        spreads = self.variances + noise
        return Blurred(self.means, self.log_shares, spreads, self.variances / spreads)


class Blurred(NamedTuple):
    """A mixture with noise added. The share `gains` of its variances, the `spreads`, is the rows' own."""

    means: Tensor
    log_shares: Tensor
    spreads: Tensor
    gains: Tensor

    def logits(self, coordinates: Tensor) -> Tensor:
        """The logarithm of each cell's chance, up to a term for the row."""
        weighted = self.means / self.spreads
        return times(coordinates, weighted.T).add_(self.log_shares.sub((weighted * self.means).sum(1), alpha=0.5))

    def whitened(self, offsets: Tensor) -> Tensor:
        """The expected whitened offsets of the clean rows, whose variances are the gains. It overwrites `offsets`."""
        return offsets.mul_((self.gains / self.spreads).sqrt()).clamp_(-CLIP, CLIP)


@dataclass(frozen=True)
class Frames:
    """A Gaussian for each cell of each scale: its mean, its descending variances, and their axes over their roots."""

    means: Tensor
    variances: Tensor
    whitenings: Tensor

    @classmethod
    def fit(cls, offsets: Tensor, cells: Tensor, centres: Tensor, membership: Tensor) -> Frames:
        """From the rows' `offsets` from the `centres` of their finest `cells`."""
        extended = torch.cat([offsets, torch.ones_like(offsets[:, :1])], 1)
        moments, centres = linalg.group_products(extended, cells, len(centres)).double(), centres.double()
        # This shear moves the moments from each centre to the origin, where those of different cells add.
        shear = torch.eye(extended.shape[1]).to(moments).repeat(len(centres), 1, 1)
        shear[:, :-1, -1] = centres
        pooled = moments.sum(0)[:-1, :-1] / len(offsets)
        moments = (membership.double() @ (shear @ moments @ shear.mT).flatten(1)).unflatten(1, moments.shape[1:])
        counts, sums = moments[:, -1:, -1:], moments[:, :-1, -1:]
        means = sums / counts.clamp(min=1)
        covariances = (moments[:, :-1, :-1] - sums @ means.mT + _PRIOR_ROWS * pooled) / (counts + _PRIOR_ROWS)
        variances, axes = torch.linalg.eigh(covariances)
        # The floors are for the precision of float32 rows, and for a cell of equal ones.
        floors = 1e-6 * (axes.square() * covariances.diagonal(0, 1, 2)[..., None]).sum(1) + 1e-14 * variances[:, -1:]
        variances = (variances.clamp(min=0) + floors + 1e-24).flip(1)
        whitenings = oriented(axes.flip(2)) * variances[:, None].rsqrt()
        return cls(means[..., 0].float(), variances.float(), whitenings.float().contiguous())

    def straightened(self, points: Tensor, sizes: list[int]) -> tuple[Frames, Tensor]:
        """The frames after Lloyd's steps at each scale of these `sizes`, and the points' cells among them."""
        points, ones = points[:, : self.means.shape[1]].contiguous(), points.new_ones(len(points))
        scales = [lloyd(points, ones, starts, search_from(points, starts)) for starts in self.means.split(sizes)]
        centres = torch.cat([centres for centres, _ in scales])
        cells = torch.stack([own + first for (_, own), first in zip(scales, accumulate([0, *sizes]), strict=False)], 1)
        offsets = (points[:, None] - centres[cells]).flatten(0, 1)
        return Frames.fit(offsets, cells.flatten(), centres, torch.eye(len(centres), device=points.device)), cells

    def whitened(self, points: Tensor, cells: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """As `Blurred.whitened` and its gains, for each of a point's `cells`."""
        width, gains = points.shape[-1], self.variances / (self.variances + noise)
        offsets = points[..., None, :] - embedding(cells, self.means)
        # A bag multiplies each row by its own cell's matrix, without a copy of the matrix for each row.
        lines = torch.arange(self.means.numel(), dtype=torch.int32, device=cells.device).view(-1, width)
        index, matrices = embedding(cells, lines).view(-1, width), (self.whitenings * gains[:, None]).flatten(0, 1)
        white = embedding_bag(index, matrices, per_sample_weights=offsets.view(-1, width), mode="sum")
        return white.view(offsets.shape), gains


def times(values: Tensor, matrix: Tensor) -> Tensor:
    """Along the last dimension. With a matrix for each fold it multiplies transposed, which is faster."""
    if matrix.ndim == 3:
        return matrix.mT.contiguous().bmm(values.mT).mT
    return linalg.product(values.flatten(0, -2), matrix).view(*values.shape[:-1], -1)


def oriented(axes: Tensor) -> Tensor:
    """Each with the sign that makes a fixed sum positive. The one that a decomposition picks depends on rounding."""
    weights = torch.arange(1, axes.shape[-2] + 1, device=axes.device, dtype=axes.dtype).rsqrt()
    return torch.where((weights @ axes)[..., None, :] < 0, -axes, axes)
