"""The expert for rows whose copies are independent draws: those of discrete data, and those of a collapse.

No other expert looks at single rows, so without it blur would hide a collapse that is plain to see.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.data.hashing import find, priorities
from torchmetrics_frontier.quantizers.learned.experts import Scorer, by_side
from torchmetrics_frontier.quantizers.learned.folds import NUM_FOLDS, Balance, Seats, folds_of, without_each_fold
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Views, chances
from torchmetrics_frontier.quantizers.sampling import Sample

#: Under blur, rows are compared with at most so many repeated ones, and under at least this variance of noise.
MOST_COMPARED, _LEAST_NOISE = 2048, 4.0**-8


def are_repeated(sample: Sample) -> NDArray[np.bool_]:
    return sample.sets["real"].groups.are_repeated(sample.keys)


def with_copies_merged(sample: Sample) -> Sample:
    """Copies in a collapse that differ by rounding or in their conditions become one row, as exact ones are."""
    groups = sample.sets["real"].groups
    index = find(groups.collapsed, sample.keys)
    places = np.flatnonzero(index < len(groups.collapsed))
    _, firsts, classes = np.unique(groups.originals[index[places]], return_index=True, return_inverse=True)
    if len(firsts) == len(places):
        return sample
    counts = sample.counts.copy()
    counts[:, places] = 0
    counts[:, places[firsts]] = [np.bincount(classes, side) for side in sample.counts[:, places]]
    return replace(sample, counts=counts).only(counts.sum(0) > 0)


@dataclass(frozen=True)
class RepeatedRows:
    """The log ratio of the sides' counts, averaged over the repeated rows that a blurred one may be.

    `log_shares` has an entry for each of the `points`, and a last one for all other rows. The first copy in a collapse
    is as good a sample as any, so `known_shares` hide the point from that copy's fold.
    """

    geometry: Geometry
    points: Tensor
    log_shares: Tensor
    known_shares: Tensor

    @classmethod
    def of(cls, geometry: Geometry, columns: Tensor, sample: Sample, seed: int) -> RepeatedRows:
        groups, counts = sample.sets["real"].groups, sample.counts.sum(0) * are_repeated(sample)
        chosen = np.argsort(-counts, kind="stable")[: min(MOST_COMPARED, np.count_nonzero(counts))]
        others = sum(rows.size for rows in sample.sets.values()) - counts[chosen].sum()
        points = columns[torch.from_numpy(chosen).to(columns.device)] @ geometry.axes
        log_shares = np.log(np.append(counts[chosen], others + 1e-9))
        of_originals = np.where(groups.has_original, folds_of(priorities(groups.originals, seed)), -1)
        folds = np.append(of_originals, -1)[find(groups.collapsed, sample.keys[chosen])]
        is_hidden = np.append(folds, -1) == np.arange(NUM_FOLDS)[:, None]
        both = torch.from_numpy(np.vstack([log_shares, np.where(is_hidden, -np.inf, log_shares)])).to(points)
        return cls(geometry, points, both[0], both[1:, None])

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        return [by_side(seats) @ self._posterior(views, self.log_shares)]

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        counts = without_each_fold(sums[0]).clamp(min=0)
        sizes = balance.total(counts) + 0.5
        contrasts = (balance.difference(counts) / sizes).clamp(-0.999, 0.999)[..., None]
        return lambda views: (self._posterior(views, self.known_shares) @ contrasts).atanh()

    def _posterior(self, views: Views, log_shares: Tensor) -> Tensor:
        rows, noise = views.reading.coordinates, max(views.noise, _LEAST_NOISE)
        mixture = self.geometry.mixture.blurred(noise)
        # Log densities, without the part that all have: that of the row under noise alone.
        of_points = (rows @ self.points.T - self.points.square().sum(1) / 2) / noise
        of_others = mixture.logits(rows).logsumexp(2) + rows.square() @ mixture.gains / (2 * noise)
        of_others -= (mixture.spreads / noise).log().sum() / 2
        return chances(torch.cat([of_points, of_others[..., None]], 2) + log_shares)
