"""One rank's part of a set of samples, and a bounded description of it for the other ranks."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier.data.hashing import Keys, find, fingerprint, occurrences, scramble
from torchmetrics_frontier.data.rows import Integers, Rows

SKETCH_SIZE = 2048
#: Enough keys to tell a copy of a shard from an independent one.
_COMPARED_KEYS = 256
#: A sorted or periodic sequence has far fewer kinds of neighbouring pairs than this share of a shuffled one's.
_SHUFFLED_SHARE = 0.8


@dataclass(frozen=True)
class Summary:
    """The sketch is a shard's smallest distinct keys, with their counts. `opening` has its first keys as fed."""

    size: int
    non_finite: int
    checksum: int
    num_distinct: int
    sketch: Keys
    sketch_counts: Integers
    is_categorical: bool
    opening: Keys
    has_ids: bool

    def repeats(self, longer: "Summary") -> bool:
        """Whether most of this shard is a copy of `longer`.

        Independent shards also share rows if the data is discrete, but a row then has the same count in both with
        probability at most 1/e. Shards of a few distinct rows prove nothing, and may be real collapse.
        """
        if self.is_categorical and not self._was_drawn_like(longer):
            return False
        keys, counts = self.sketch[:_COMPARED_KEYS], self.sketch_counts[:_COMPARED_KEYS]
        agrees = np.append(longer.sketch_counts, 0)[find(longer.sketch, keys)] == counts
        if longer.num_distinct > SKETCH_SIZE:  # past the end of its sketch, absence means nothing
            agrees = agrees[keys <= longer.sketch[-1]]
        all_distinct = self.num_distinct == self.size and longer.num_distinct == longer.size
        enough, share = (5, 0.5) if all_distinct else (32, 0.8)
        return len(agrees) >= enough and bool(agrees.mean() > share)

    def _was_drawn_like(self, longer: "Summary") -> bool:
        """Stratified shards have equal counts by design. Only a shared seed also gives them one random order."""
        if np.ptp(self.sketch_counts) <= 1 or not np.array_equal(self.opening, longer.opening[: len(self.opening)]):
            return False
        shuffled = np.random.default_rng(0).permutation(self.opening)
        pairs_as_fed, pairs_by_chance = (len(np.unique(scramble(k[1:]) ^ k[:-1])) for k in (self.opening, shuffled))
        return pairs_as_fed > _SHUFFLED_SHARE * pairs_by_chance


@dataclass(frozen=True)
class Shard:
    """This rank's rows and their keys. Of those that count, each `distinct` key has a position and a count."""

    rows: Rows
    keys: Keys
    non_finite: int
    is_counted: NDArray[np.bool_]
    distinct: Keys
    positions: Integers
    counts: Integers

    @classmethod
    def of(cls, rows: Rows) -> "Shard":
        keys, non_finite = fingerprint(rows)
        distinct = np.unique(keys, return_index=True, return_counts=True)
        return cls(rows, keys, non_finite, np.ones(len(keys), np.bool_), *distinct)

    def of_other(self, rows: Rows) -> "Shard":
        """The shard of other rows in place of these, of which the same ones count."""
        keys, counted = fingerprint(rows)[0], np.flatnonzero(self.is_counted)
        distinct, firsts, counts = np.unique(keys[counted], return_index=True, return_counts=True)
        return Shard(rows, keys, self.non_finite, self.is_counted, distinct, counted[firsts], counts)

    def counting_only(self, keys: Keys, counts: Integers) -> "Shard":
        """The shard in which only the first `counts` rows with each of the sorted `keys` count."""
        is_counted = occurrences(self.keys) < np.append(counts, 0)[find(keys, self.keys)]
        positions = self.positions[find(self.distinct, keys)]
        return replace(self, is_counted=is_counted, distinct=keys, positions=positions, counts=counts)

    def count(self, keys: Keys) -> Integers:
        """How often each of `keys` is counted."""
        return np.append(self.counts, 0)[find(self.distinct, keys)]

    def summary(self) -> Summary:
        size = int(self.counts.sum())
        return Summary(
            size=size,
            non_finite=self.non_finite,
            checksum=int(self.keys[self.is_counted].sum()),
            num_distinct=len(self.distinct),
            sketch=self.distinct[:SKETCH_SIZE],
            sketch_counts=self.counts[:SKETCH_SIZE],
            is_categorical=self.rows.layout.is_labels or 2 * len(self.distinct) <= size or self._is_one_hot(),
            opening=self.keys[:SKETCH_SIZE],
            has_ids=bool(self.rows.groups),
        )

    def _is_one_hot(self) -> bool:
        some = self.rows.take(np.arange(min(len(self.rows), 16)))[:, : self.rows.layout.sample_width]
        return some.shape[1] > 1 and bool(((some != 0).sum(1) <= 1).all())
