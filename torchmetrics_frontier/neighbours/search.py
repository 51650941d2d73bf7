"""Nearest neighbours among the distinct training and held-out rows of all ranks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.neighbours import scan

POOLED = ("train", "real")
#: Shared rows are a leak if there are this many times as many as the repeats within each set would explain.
_LEAK_FACTOR = 2.0
#: The neighbours' rows are brought together for as many queries as have so many values.
_GATHERED_VALUES = 2**21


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
    def of(cls, sets: SampleSets, world: World) -> Pool:
        """Every rank must call it."""
        shards = [sets[name].shard for name in POOLED]
        return world.reduce(lambda: [(s.distinct, s.counts, s.positions, len(s.rows)) for s in shards], cls._merged)

    @classmethod
    def _merged(cls, by_rank: list[list[tuple[Keys, Integers, Integers, int]]]) -> Pool:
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
        return np.asarray(np.where(has_leaked, 0.0, (totals[0] / max(1, totals.sum())) ** self.counts.sum(0)))


@dataclass(frozen=True)
class Search:
    """`places` are the pool's index of each of this rank's real `rows`, or −1 for one that is searched elsewhere."""

    rows: Rows
    places: Integers
    world: World

    @classmethod
    def of(cls, pool: Pool, sets: SampleSets, world: World) -> Search:
        shards, places = [sets[name].shard for name in POOLED], []
        for index, shard in enumerate(shards):
            own, in_pool = np.full(len(shard.rows), -1), find(pool.keys, shard.distinct)
            own[shard.positions] = np.where(pool.holders[in_pool] == 2 * world.rank + index, in_pool, -1)
            places.append(own)
        return cls(
            Rows(batch.flatten(1) if batch.ndim > 1 else batch[:, None] for s in shards for batch in s.rows.batches),
            np.concatenate(places),
            world,
        )

    def nearest(self, queries: Tensor, count: int) -> Integers:
        """The pool's indices of each query's `count` nearest rows, nearest first. Every rank must call it."""

        def merge(by_rank: list[tuple[Floats, Integers]]) -> Integers:
            scores, places = (np.concatenate(parts, 1) for parts in zip(*by_rank, strict=True))
            return np.take_along_axis(places, np.lexsort((places, scores))[:, :count], 1)

        return self.world.reduce(lambda: self._nearest_here(queries, count), merge)

    def rows_at(self, places: Integers) -> Iterator[tuple[slice, Tensor]]:
        """For some queries at a time, the rows with these indices in the pool. Every rank must go through it."""
        width = max(self.world.gather(lambda: self.rows.width if self.rows else 0))
        step, order = max(1, _GATHERED_VALUES // (places.shape[1] * width)), np.argsort(self.places)
        ordered = self.places[order]
        for start in range(0, len(places), step):
            wanted, inverse = np.unique(places[start : start + step], return_inverse=True)
            first, after = (np.searchsorted(ordered, wanted, side) for side in ("left", "right"))
            positions = order[first[first < after]]
            rows = self.world.reduce(lambda: self._own(positions), _by_place)  # noqa: B023  (it runs at once)
            yield slice(start, start + step), rows[torch.from_numpy(inverse.reshape(-1, places.shape[1]))]

    def _own(self, positions: Integers) -> tuple[Integers, Tensor] | None:
        return (self.places[positions], self.rows.take(positions)) if len(positions) else None

    def _nearest_here(self, queries: Tensor, count: int) -> tuple[Floats, Integers]:
        """The scores are squared distances, less a constant for each query."""
        points, is_skipped = scan.Points.around(queries), torch.from_numpy(self.places < 0).to(queries.device)

        def least(some: Tensor, points: scan.Points) -> tuple[Floats, Integers]:
            best, positions = scan.least(some, self.rows, points, count, is_skipped)
            places = np.append(self.places, -1)[positions.clamp(max=len(self.places)).cpu().numpy()]
            return best.cpu().double().numpy(), places

        (scores, places), squares = least(queries, points), points.squares(queries).cpu().numpy()
        # Tight clusters far apart, as a table's column of a few large values makes, need more digits.
        blurred = np.flatnonzero(scores[:, -1] + squares < linalg.RESOLUTION_OF_FLOAT32 * squares)
        if len(blurred):
            in_float64 = replace(points, dtype=torch.float64)
            scores[blurred], places[blurred] = least(queries[torch.from_numpy(blurred)], in_float64)
        return scores, places


def _by_place(by_rank: list[tuple[Integers, Tensor] | None]) -> Tensor:
    places, rows = zip(*(part for part in by_rank if part is not None), strict=True)
    return torch.cat(rows)[torch.from_numpy(np.argsort(np.concatenate(places)))]
