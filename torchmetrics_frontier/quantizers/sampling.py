"""The bounded sample that a quantizer is fitted on.

It is a function of the multiset of all rows, so their order, batches and ranks do not matter, and it never looks
at the sets that they belong to. It holds the distinct rows of lowest priority, each weighted by how often it occurs,
and every row that is frequent enough to fill a good part of a cell: missing one of those would blur a collapse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import Keys, find, priorities
from torchmetrics_frontier.data.rows import Floats, Integers, Rows, allocate
from torchmetrics_frontier.data.sample_sets import SampleSets


@dataclass(frozen=True)
class Sample:
    """Distinct rows in a random order. They stay on their `owners` until `on_one_rank` needs them.

    `counts` has one row for each of the `sets`. `rates` scale down those of the frequent rows, which are all in the
    sample, to the share of the other rows that are.
    `is_complete` says that no distinct row was left out.
    """

    keys: Keys
    owners: Integers
    counts: Integers
    rates: Floats
    is_complete: bool
    sets: SampleSets
    world: World

    @property
    def set_weights(self) -> Floats:
        return self.counts * self.rates

    def weights(self, like: Tensor) -> Tensor:
        """The pooled weights, which say nothing about the sets, on the device and in the dtype of `like`."""
        return torch.from_numpy(self.set_weights.sum(0)).float().to(like)

    def first(self, count: int) -> Sample:
        parts = self.keys[:count], self.owners[:count], self.counts[:, :count], self.rates[:count]
        return Sample(*parts, self.is_complete and count >= len(self.keys), self.sets, self.world)

    def only(self, is_kept: NDArray[np.bool_]) -> Sample:
        parts = self.keys[is_kept], self.owners[is_kept], self.counts[:, is_kept], self.rates[is_kept]
        return Sample(*parts, False, self.sets, self.world)

    def names(self) -> Keys:
        """Those of the rows' groups. Copies in several groups get the least name. Every rank must call it."""

        def own() -> Keys:
            order, names = np.argsort(self.keys), np.full(len(self.keys) + 1, 2**64 - 1, np.uint64)
            for side, rows in self.sets.items():
                index = np.append(order, len(order))[find(self.keys[order], rows.shard.keys)]
                np.minimum.at(names, index[rows.shard.is_counted], rows.groups.names[side][rows.shard.is_counted])
            return names[:-1]

        return self.world.reduce(own, lambda by_rank: np.min(by_rank, 0))

    def on_one_rank[Fitted](self, function: Callable[[Tensor], Fitted]) -> Fitted:
        """Bring the rows to one rank, apply `function` to a copy of them there, and share the result."""
        return self.world.reduce(self._own_rows, lambda by_rank: function(self._assembled(by_rank)))

    def of(self, sets: SampleSets) -> Sample:
        """The same choice of rows from `sets`, such as their projections."""
        return replace(self, sets=sets)

    def reached_by(self, world: World) -> Sample:
        """The same sample in a later call, which has connected anew."""
        return replace(self, world=world)

    def _own_rows(self) -> Tensor | None:
        """Those that this rank owns, in the sample's order."""
        keys, held = self.keys[self.owners == self.world.rank], Rows()
        positions = np.full(len(keys), -1)
        for shard in (rows.shard for rows in self.sets.values()):
            in_shard = np.append(shard.positions + len(held), -1)[find(shard.distinct, keys)]
            positions = np.where(positions < 0, in_shard, positions)
            held = Rows([*held.batches, *shard.rows.batches], (held or shard.rows).layout)
        return held.take(positions) if len(keys) else None

    def _assembled(self, by_rank: list[Tensor | None]) -> Tensor:
        parts = {rank: rows for rank, rows in enumerate(by_rank) if rows is not None}
        first = next(iter(parts.values()))
        if len(parts) == 1:
            return first
        sample = allocate((len(self.keys), first.shape[1]), first.dtype, first.device)
        for rank, rows in parts.items():
            sample.index_copy_(0, torch.from_numpy(np.flatnonzero(self.owners == rank)).to(first.device), rows)
        return sample


def select(sets: SampleSets, size: int, num_cells: int, seed: int, world: World) -> Sample:
    """Agree on about `size` distinct rows. Only keys and counts travel."""
    shards, groups = [rows.shard for rows in sets.values()], next(iter(sets.values())).groups
    frequent = max(2.0, sum(rows.size for rows in sets.values()) / (4 * num_cells))

    def lowest(keys: Keys) -> Keys:
        # One more than needed tells whether any row is left out, and estimates the share that was taken.
        return keys[np.argpartition(priorities(keys, seed), size)[: size + 1]] if len(keys) > size else keys

    def nominate() -> tuple[Keys, Keys]:
        keys = _union([shard.distinct for shard in shards])
        # A frequent row has at least its share of the occurrences on some rank.
        may_be_frequent = sum(shard.count(keys) for shard in shards) * world.size >= frequent
        return lowest(keys), keys[may_be_frequent]

    def shortlist(by_rank: list[tuple[Keys, Keys]]) -> Keys:
        return _union([lowest(_union([low for low, _ in by_rank])), *(often for _, often in by_rank)])

    def decide(by_rank: list[Integers]) -> tuple[Keys, Integers, Integers, Floats, bool]:
        counts, priority = np.sum(by_rank, 0), priorities(nominees, seed)
        is_complete = len(nominees) <= size
        cutoff = np.uint64(2**64 - 1) if is_complete else np.partition(priority, size)[size]
        is_frequent = counts.sum(0) >= frequent
        if groups.are_plural:  # a row that one side repeats on purpose must not come first, or it would mark that side
            is_frequent &= groups.are_repeated(nominees)
        chosen = np.flatnonzero(is_frequent | (priority < cutoff))
        chosen = chosen[np.lexsort((priority[chosen], ~is_frequent[chosen]))]
        owners = np.asarray(np.argmax([local.any(0) for local in by_rank], 0))
        rates = np.where(is_frequent, float(cutoff) / 2**64, 1.0)
        return nominees[chosen], owners[chosen], counts[:, chosen], rates[chosen], is_complete

    nominees = world.reduce(nominate, shortlist)
    return Sample(*world.reduce(lambda: np.stack([shard.count(nominees) for shard in shards]), decide), sets, world)


def _union(parts: list[Keys]) -> Keys:
    return np.unique(np.concatenate(parts), return_counts=True)[0]  # with counts NumPy sorts, which is faster here
