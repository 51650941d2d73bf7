"""Cells at several scales, each with a frame that follows the local shape of the data."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import pdist, squareform
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.quantizers.kmeans import lloyd, search_from

_NUM_CELLS = (2, 8, 24, 64, 128)
#: A scale is left out if its cells would hold fewer rows on average.
_ROWS_PER_CELL = 20
#: So many small cells are merged into the larger ones. k-means at each scale would miss some modes and split others.
_NUM_SEEDS = 256
#: Merging needs no more rows than this.
_MAX_ROWS = 10_000
#: A cell's covariance is shrunk to that of all cells, which counts as so many rows.
_PRIOR_ROWS = 4.0


def centres_at_all_scales(points: Tensor) -> list[Tensor]:
    """From two cells to the finest scale. The points come in a random order, so the first ones are the seeds."""
    points = points[:_MAX_ROWS]
    sizes = [size for size in _NUM_CELLS if size * _ROWS_PER_CELL <= len(points)]
    starts = points[: min(_NUM_SEEDS, len(points) // 5)]
    seeds, cells = lloyd(points, points.new_ones(len(points)), starts, search_from(points, starts, points.dtype))
    merged = _merge(seeds.double().cpu().numpy(), cells.bincount(minlength=len(seeds)).cpu().numpy() + 1e-3, sizes)
    return [torch.from_numpy(merged[size]).to(points) for size in sizes]


def _merge(centres: Floats, counts: Floats, sizes: list[int]) -> dict[int, Floats]:
    """Ward's method. SciPy's takes no weights."""
    # Not by a product: NumPy's threads would spin on after it, and halve the speed of torch's for a while.
    costs = squareform(pdist(centres, "sqeuclidean")) / (1 / counts[:, None] + 1 / counts)
    np.fill_diagonal(costs, np.inf)
    is_left, merged = np.ones(len(centres), np.bool_), {}
    for size in range(len(centres) - 1, 1, -1):
        kept, gone = divmod(int(costs.argmin()), len(centres))
        both = counts[kept] + counts[gone]
        joined = (counts[kept] + counts) * costs[kept] + (counts[gone] + counts) * costs[gone]
        costs[kept] = costs[:, kept] = (joined - counts * costs[kept, gone]) / (both + counts)
        costs[gone] = costs[:, gone] = costs[kept, kept] = np.inf
        centres[kept] += (centres[gone] - centres[kept]) * counts[gone] / both
        counts[kept], is_left[gone] = both, False
        if size in sizes:
            merged[size] = centres[is_left]
    return merged


def cells_of(points: Tensor, scales: list[Tensor]) -> list[Tensor]:
    targets, sizes = linalg.as_targets(torch.cat(scales), points.dtype), [len(centres) for centres in scales]

    def assign(block: Tensor) -> Tensor:
        squares = linalg.product(linalg.as_queries(block, points.dtype), targets)
        return torch.stack([linalg.argmin(part) for part in squares.split(sizes, 1)])

    return list(torch.cat([assign(block) for block in points.split(block_size(sum(sizes), points.device))], 1))


@dataclass(frozen=True)
class Frames:
    """For each cell, the mean of its rows and the matrix that whitens them, widest direction first."""

    means: Tensor
    whitenings: Tensor

    @classmethod
    def fit(cls, rows: Tensor, cells: Tensor, num_cells: int) -> "Frames":
        means, counts = linalg.group_means(rows, cells, num_cells), cells.bincount(minlength=num_cells)
        by_cell = rows.index_select(0, linalg.stable_order(cells, num_cells)).split(counts.tolist())
        residuals = ((part - mean).double() for part, mean in zip(by_cell, means, strict=True))
        scatters = torch.stack([part.T @ part for part in residuals])
        covariances = (scatters + _PRIOR_ROWS * scatters.sum(0) / len(rows)) / (counts + _PRIOR_ROWS)[:, None, None]
        variances, axes = torch.linalg.eigh(covariances)
        floors = 1e-6 * variances[:, -1:] + 1e-12  # the precision of float32 rows, and a cell of equal ones
        return cls(means, (axes / (variances.clamp(min=0) + floors).sqrt()[:, None]).flip(2).float())

    def __call__(self, rows: Tensor, cells: Tensor) -> Tensor:
        # A bag multiplies each row by its own cell's matrix, without a copy of the matrix for each row.
        width = rows.shape[1]
        index = cells.int()[:, None] * width + torch.arange(width, dtype=torch.int32, device=rows.device)
        centred = rows - self.means.index_select(0, cells)
        return embedding_bag(index, self.whitenings.flatten(0, 1), per_sample_weights=centred, mode="sum")
