"""The distinct training and held-out rows, and how likely each is to be in the training set alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.data.sample_sets import SampleSets

POOLED = ("train", "real")
#: Shared rows are a leak if there are this many times as many as the repeats within each set would explain.
_LEAK_FACTOR = 2.0


@dataclass(frozen=True)
class Pool:
    """By ascending key.

    Attributes:
        counts: Each row's occurrences in the training set and in the held-out set, in shape (2, rows).
        holders: For each row, the one shard that it is searched in, as twice the rank plus its index in `POOLED`.
        train_positions: Its first place in the whole training set, if it has one.
    """

    keys: Keys
    counts: Integers
    holders: Integers
    train_positions: Integers

    @classmethod
    def of(cls, sets: SampleSets, world: World) -> "Pool":
        """Every rank must call it."""
        shards = [sets[name].shard for name in POOLED]
        return world.reduce(lambda: [(s.distinct, s.counts, s.positions, len(s.rows)) for s in shards], cls._merged)

    @classmethod
    def _merged(cls, by_rank: list[list[tuple[Keys, Integers, Integers, int]]]) -> "Pool":
        keys = np.unique(np.concatenate([keys for shards in by_rank for keys, *_ in shards]))
        counts, holders, train_positions = np.zeros((2, len(keys)), np.int64), *np.full((2, len(keys)), -1)
        starts = np.cumsum([0, *(train[3] for train, _ in by_rank)])
        for rank, shards in reversed(list(enumerate(by_rank))):
            for index, (own_keys, own_counts, positions, _) in enumerate(shards):
                places = find(keys, own_keys)
                counts[index, places] += own_counts
                holders[places] = 2 * rank + index
                if index == 0:
                    train_positions[places] = starts[rank] + positions
        return cls(keys, counts, holders, train_positions)

    @property
    def is_shared(self) -> NDArray[np.bool_]:
        return np.asarray(self.counts.all(0))

    @property
    def is_train_only(self) -> NDArray[np.bool_]:
        return np.asarray(self.counts[1] == 0)

    def chances(self) -> Floats:
        """Of each row to be in the training set alone, had its occurrences been dealt to the sets at random.

        It is 0 for a row that has leaked from one set into the other, which says nothing either way.
        """
        share = self.counts[0].sum() / self.counts.sum()
        is_pair = self.counts.sum(0) == 2
        by_chance = (is_pair & ~self.is_shared).sum() * 2 * share * (1 - share) / (share**2 + (1 - share) ** 2)
        has_leaked = self.is_shared & ((is_pair & self.is_shared).sum() > _LEAK_FACTOR * by_chance)
        totals = self.counts[:, ~has_leaked].sum(1)
        return np.where(has_leaked, 0.0, (totals[0] / max(1, totals.sum())) ** self.counts.sum(0))
