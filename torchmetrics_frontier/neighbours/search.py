"""Nearest neighbours among the rows of all ranks, by comparing all pairs in blocks on their device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets

POOLED = ("train", "real")
#: Shared rows are a leak if there are this many times as many as the repeats within each set would explain.
_LEAK_FACTOR = 2.0
#: Queries and real rows in one product: what a cache holds on the CPU, and enough to fill an accelerator.
_CPU_BLOCK, _ACCELERATOR_BLOCK = (1024, 4096), (4096, 16384)
#: Distances are reduced to the least of each so many, and only the nearest such groups are looked into.
_GROUP = 32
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


@dataclass(frozen=True)
class Search:
    """`places` are the pool's index of each of this rank's real `rows`, or −1 for one that is searched elsewhere."""

    rows: Rows
    places: Integers
    world: World

    @classmethod
    def of(cls, pool: Pool, sets: SampleSets, world: World) -> "Search":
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
        centre, spread = linalg.centre_and_spread(queries)
        scale = torch.where(spread > 0, 1 / spread, 1.0).clamp(2.0**-125, 2.0**125)

        def points(rows: Tensor, dtype: torch.dtype = queries.dtype) -> Tensor:
            halved = torch.add(centre.to(dtype) / -2, rows, alpha=0.5)
            return halved.mul_(scale).clamp_(-linalg.FARTHEST, linalg.FARTHEST)

        scores, places = self._scan(queries, points, count)
        # Tight clusters far apart, as a table's column of a few large values makes, need more digits.
        squares = torch.linalg.vector_norm(points(queries), dim=1).square().cpu().numpy()
        blurred = np.flatnonzero(scores[:, -1] + squares < linalg.RESOLUTION_OF_FLOAT32 * squares)
        if len(blurred):
            in_float64 = partial(points, dtype=torch.float64)
            scores[blurred], places[blurred] = self._scan(queries[torch.from_numpy(blurred)], in_float64, count)
        return scores, places

    def _scan(self, queries: Tensor, points: Callable[[Tensor], Tensor], count: int) -> tuple[Floats, Integers]:
        num_queries, size = _CPU_BLOCK if queries.device.type == "cpu" else _ACCELERATOR_BLOCK
        size = min(size, _GROUP * max(count, -(-len(self.rows) // _GROUP)))
        lifted = torch.nn.functional.pad(points(queries).mul_(-2), (0, 1), value=1.0)
        best = lifted.new_full((len(queries), count), torch.inf)
        positions = torch.full(best.shape, len(self.places), device=queries.device)
        is_skipped = torch.from_numpy(self.places < 0).to(queries.device)
        targets, products = lifted.new_zeros(size, lifted.shape[1]), lifted.new_empty(num_queries, size)
        for start, block in zip(range(0, len(self.rows), size), self.rows.blocks(size), strict=True):
            targets[: len(block), :-1] = block = points(block)
            targets[:, -1] = torch.inf
            targets[: len(block), -1] = block.square().sum(1).masked_fill_(is_skipped[start : start + size], torch.inf)
            for part, own_best, own_positions in zip(
                *(t.split(num_queries) for t in (lifted, best, positions)), strict=True
            ):
                scores = torch.matmul(part, targets.T, out=products[: len(part)])
                _keep_least(own_best, own_positions, scores, start)
        places = np.append(self.places, -1)[positions.clamp(max=len(self.places)).cpu().numpy()]
        return best.cpu().double().numpy(), places


def _keep_least(best: Tensor, positions: Tensor, scores: Tensor, start: int) -> None:
    """Merge a block's `scores`, whose first column is at `start`, into the least so far."""
    grouped, count = scores.view(len(scores), _GROUP, -1), best.shape[1]
    groups = grouped.amin(1).topk(count, largest=False, sorted=False).indices
    candidates = grouped.gather(2, groups[:, None].expand(-1, _GROUP, -1)).flatten(1)
    least, chosen = torch.cat([best, candidates], 1).topk(count, largest=False)
    within = (chosen - count).clamp_(min=0)
    found = start + within // count * grouped.shape[2] + groups.gather(1, within % count)
    positions.copy_(torch.where(chosen < count, positions.gather(1, chosen.clamp(max=count - 1)), found))
    best.copy_(least)


def _by_place(by_rank: list[tuple[Integers, Tensor] | None]) -> Tensor:
    places, rows = zip(*(part for part in by_rank if part is not None), strict=True)
    return torch.cat(rows)[torch.from_numpy(np.argsort(np.concatenate(places)))]
