"""Rows that occur very often. No fit may score a row by its own copies, so it would miss a collapse.

The copies of such a *frequent* row are taken for independent draws, each with its own fold and noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.data.hashing import Keys, find, occurrences, scramble
from torchmetrics_frontier.quantizers.learned.experts import Scorer, by_side
from torchmetrics_frontier.quantizers.learned.folds import Balance, Seats, without_each_fold
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Views, chances
from torchmetrics_frontier.quantizers.sampling import Sample

#: Fewer copies of a row also come of resampling a data set, and are too few for a cell.
_MIN_REPEATS = 10
#: A generator has collapsed if such rows make up so many times as much of its samples as of the real ones.
_COLLAPSE = 2.0
#: Under blur, rows are compared with at most so many frequent ones, and under at least this variance of noise.
MOST_COMPARED, _LEAST_NOISE = 2048, 4.0**-8


def are_frequent(sample: Sample, num_cells: int) -> NDArray[np.bool_]:
    """Rows that would fill a k-means cell, all that are repeated in a collapse, or all if they are that few.

    Real rows are often repeated on purpose, say once for each of an image's captions.
    """
    pooled, sizes = sample.counts.sum(0), np.array([rows.size for rows in sample.sets.values()])
    if sample.is_complete and len(pooled) <= num_cells:
        return np.ones(len(pooled), np.bool_)
    is_repeated = pooled >= _MIN_REPEATS
    real_share, fake_share = sample.counts @ is_repeated / sizes
    return np.asarray(is_repeated & ((fake_share > _COLLAPSE * real_share) | (pooled >= sizes.sum() / num_cells)))


def mean_repeats(sample: Sample, is_frequent: NDArray[np.bool_]) -> float:
    """How often a row occurs on its side, on average over the rows that are not frequent. Its copies count as one."""
    counts = sample.counts[:, ~is_frequent]
    return float(max(1, np.square(counts).sum() / max(1, counts.sum())))


def with_copies_apart(sample: Sample, is_frequent: NDArray[np.bool_]) -> Keys:
    """The keys of this rank's real and then fake rows, where each copy of a frequent row on any rank has its own."""
    shards, frequent, world = (
        [rows.shard for rows in sample.sets.values()],
        np.sort(sample.keys[is_frequent]),
        sample.world,
    )
    if not len(frequent):
        return np.concatenate([shard.keys for shard in shards])
    by_rank = np.array(world.gather(lambda: [shard.count(frequent) for shard in shards]))
    keys = []
    for side, (shard, earlier) in enumerate(zip(shards, by_rank[: world.rank].sum(0), strict=True)):
        index = find(frequent, shard.keys)
        copy = 2 * (np.append(earlier, 0)[index] + occurrences(shard.keys)) + side
        keys.append(np.where(index < len(frequent), shard.keys ^ scramble(copy.astype(np.uint64)), shard.keys))
    return np.concatenate(keys)


@dataclass(frozen=True)
class FrequentRows:
    """An expert: the log ratio of the sides' counts, averaged over the frequent rows that a blurred one may be.

    `log_shares` has an entry for each of the `points`, and a last one for all other rows.
    """

    geometry: Geometry
    points: Tensor
    log_shares: Tensor

    @classmethod
    def of(cls, geometry: Geometry, columns: Tensor, sample: Sample, is_frequent: NDArray[np.bool_]) -> "FrequentRows":
        counts = sample.counts.sum(0) * is_frequent
        chosen = np.argsort(-counts, kind="stable")[: min(MOST_COMPARED, is_frequent.sum())]
        others = sum(rows.size for rows in sample.sets.values()) - counts[chosen].sum()
        points = columns[torch.from_numpy(chosen).to(columns.device)] @ geometry.axes
        return cls(geometry, points, torch.from_numpy(np.log(np.append(counts[chosen], others + 1e-9))).to(points))

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        return [by_side(seats) @ self._posterior(views)]

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        counts = without_each_fold(sums[0]).clamp(min=0)
        sizes = balance.total(counts) + 0.5
        contrasts = (balance.difference(counts) / sizes).clamp(-0.999, 0.999)[..., None]
        return lambda views: (self._posterior(views) @ contrasts).atanh()

    def _posterior(self, views: Views) -> Tensor:
        rows, noise = views.reading.coordinates, max(views.noise, _LEAST_NOISE)
        mixture = self.geometry.mixture.blurred(noise)
        # Log densities, without the part that all have: that of the row under noise alone.
        of_points = (rows @ self.points.T - self.points.square().sum(1) / 2) / noise
        of_others = mixture.logits(rows).logsumexp(2) + rows.square() @ mixture.gains / (2 * noise)
        of_others -= (mixture.spreads / noise).log().sum() / 2
        return chances(torch.cat([of_points, of_others[..., None]], 2) + self.log_shares)
