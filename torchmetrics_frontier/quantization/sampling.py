"""The bounded sample that a quantizer is fitted on.

It is a function of the multiset of all rows, so their order, batches and ranks do not matter, and it never looks
at the sides. It holds the distinct rows of lowest priority, each weighted by how often it occurs, and every row
that is frequent enough to fill a good part of a cell: missing one of those would blur a collapse.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.hashing import Keys, find, is_new, priorities
from torchmetrics_frontier.quantization.census import Census, Shard
from torchmetrics_frontier.rows import Floats, Integers, Rows, allocate

Fitted = TypeVar("Fitted")


@dataclass(frozen=True)
class Sample:
    """Distinct rows in a random order, with their weight on each side in shape (2, n)."""

    points: Tensor
    keys: Keys
    side_weights: Floats

    @property
    def weights(self) -> Tensor:
        """The pooled weights, which say nothing about the sides."""
        return torch.from_numpy(self.side_weights.sum(0)).to(self.points.device, torch.float32)


@dataclass(frozen=True)
class Selection:
    """Which rows make up the sample, and which rank sends each. `is_complete` says that no row was left out."""

    keys: Keys
    owners: Integers
    counts: Integers
    rates: Floats
    is_complete: bool

    def fit(
        self,
        function: Callable[[Sample], Fitted],
        shards: Sequence[Shard],
        points: Callable[[], Sequence[Rows]],
        world: World,
        limit: int | None = None,
    ) -> Fitted:
        """Bring the first `limit` selected rows of `points` to one rank, apply `function` there and share it."""
        keys, owners = self.keys[:limit], self.owners[:limit]

        def send() -> list[tuple[Integers, Tensor]]:
            parts, wanted = [], np.flatnonzero(owners == world.rank)
            for shard, rows in zip(shards, points(), strict=True):
                distinct, positions, _ = shard.distinct
                index = find(distinct, keys[wanted])
                here = index < len(distinct)
                if here.any():
                    order = np.argsort(positions[index[here]])
                    parts.append((wanted[here][order], rows.take(positions[index[here]][order])))
                wanted = wanted[~here]
            return parts

        def receive(by_rank: list[list[tuple[Integers, Tensor]]]) -> Fitted:
            parts = [part for parts in by_rank for part in parts]
            like = parts[0][1]
            sample = allocate((len(keys), like.shape[1]), like.dtype, like.device)
            for slots, rows in parts:
                sample.index_copy_(0, torch.from_numpy(slots).to(like.device), rows)
            return function(Sample(sample, keys, (self.counts * self.rates)[:, :limit]))

        return world.reduce(send, receive)


def select(census: Census, size: int, num_cells: int, seed: int, world: World) -> Selection:
    """Agree on about `size` distinct rows. Only keys and counts travel."""
    frequent = max(2.0, (census.num_real + census.num_fake) / (4 * num_cells))

    def lowest(keys: Keys) -> Keys:
        # One more than needed tells whether any row is left out, and estimates the share that was taken.
        return keys[np.argpartition(priorities(keys, seed), size)[: size + 1]] if len(keys) > size else keys

    def nominate() -> tuple[Keys, Keys]:
        keys = _union([shard.distinct[0] for shard in census.shards])
        # A frequent row has at least its share of the occurrences on some rank.
        may_be_frequent = sum(shard.count(keys) for shard in census.shards) * world.size >= frequent
        return lowest(keys), keys[may_be_frequent]

    def shortlist(by_rank: list[tuple[Keys, Keys]]) -> Keys:
        return _union([lowest(_union([low for low, _ in by_rank])), *(often for _, often in by_rank)])

    def decide(by_rank: list[Integers]) -> Selection:
        counts, priority = np.add.reduce(np.stack(by_rank)), priorities(nominees, seed)
        is_complete = len(nominees) <= size
        cutoff = np.uint64(2**64 - 1) if is_complete else np.partition(priority, size)[size]
        is_frequent = counts.sum(0) >= frequent
        chosen = np.flatnonzero(is_frequent | (priority < cutoff))
        chosen = chosen[np.lexsort((priority[chosen], ~is_frequent[chosen]))]
        owners = np.asarray(np.argmax([local.any(0) for local in by_rank], 0))
        rates = np.where(is_frequent, float(cutoff) / 2**64, 1.0)
        return Selection(nominees[chosen], owners[chosen], counts[:, chosen], rates[chosen], is_complete)

    nominees = world.reduce(nominate, shortlist)
    return world.reduce(lambda: np.stack([shard.count(nominees) for shard in census.shards]), decide)


def _union(parts: list[Keys]) -> Keys:
    keys = np.sort(np.concatenate(parts))
    return keys[is_new(keys)]
