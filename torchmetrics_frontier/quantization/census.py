"""What each rank holds, and what all ranks conclude from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.hashing import Keys, find, fingerprint, is_new
from torchmetrics_frontier.rows import LABELS, Integers, Rows, layout

MIN_ROWS = 10
SIDES = ("real", "fake")
_SKETCH_SIZE = 2048


@dataclass(frozen=True)
class Summary:
    """A bounded description of one side on one rank. The sketch is its smallest distinct keys, with their counts."""

    size: int
    layout: str | None
    non_finite: int
    checksum: int
    num_distinct: int
    sketch: Keys
    sketch_counts: Integers

    def repeats(self, longer: "Summary") -> bool:
        """Whether this shard is a copy of `longer`, give or take a batch.

        Independent shards also share rows if the data is discrete, but a row then has the same count in both with
        probability at most 1/e. Shards of a few distinct rows prove nothing, and may be real collapse.
        """
        if self.layout == LABELS and np.ptp(self.sketch_counts) <= 1:
            return False  # class-balanced shards are equal by design
        counts_there = np.append(longer.sketch_counts, 0)[find(longer.sketch, self.sketch[:256])]
        # Past the end of the other's sketch, absence means nothing.
        known = self.sketch[:256] <= (longer.sketch[-1] if longer.num_distinct > _SKETCH_SIZE else np.uint64(2**64 - 1))
        agrees = (counts_there == self.sketch_counts[:256])[known]
        all_distinct = self.num_distinct == self.size and longer.num_distinct == longer.size
        enough, share = (MIN_ROWS // 2, 0.5) if all_distinct else (32, 0.8)
        return len(agrees) >= enough and bool(agrees.mean() > share)


class Shard:
    """One side's rows on this rank. Its keys are computed at first use, which is inside a collective."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @cached_property
    def _fingerprint(self) -> tuple[Keys, int]:
        return fingerprint(self.rows)

    @property
    def keys(self) -> Keys:
        return self._fingerprint[0]

    @cached_property
    def distinct(self) -> tuple[Keys, Integers, Integers]:
        """The distinct keys in ascending order, a position of each, and how often each occurs."""
        order = np.argsort(self.keys)
        ordered = self.keys[order]
        starts = np.flatnonzero(is_new(ordered))
        return ordered[starts], order[starts], np.diff(np.r_[starts, len(ordered)])

    def count(self, keys: Keys) -> Integers:
        """How often each of `keys` occurs."""
        distinct, _, counts = self.distinct
        return np.append(counts, 0)[find(distinct, keys)]

    def summary(self) -> Summary:
        distinct, _, counts = self.distinct
        return Summary(
            size=len(self.rows),
            layout=layout(self.rows.first) if self.rows else None,
            non_finite=self._fingerprint[1],
            checksum=int(self.keys.sum()),
            num_distinct=len(distinct),
            sketch=distinct[:_SKETCH_SIZE],
            sketch_counts=counts[:_SKETCH_SIZE],
        )


class Census:
    """The totals over all ranks, the same on each. `shards` are this rank's, emptied if they repeat another's."""

    def __init__(self, real: Rows, fake: Rows, world: World) -> None:
        self.shards = [Shard(real), Shard(fake)]
        by_rank = world.gather(lambda: [shard.summary() for shard in self.shards])
        self.layout = _common_layout(by_rank)
        self.notes: list[str] = []
        self._sides: list[list[Summary]] = []
        for index, side in enumerate(SIDES):
            summaries = [pair[index] for pair in by_rank]
            originals = _original_ranks(summaries)
            self._sides.append([summaries[rank] for rank in originals])
            if world.rank not in originals:
                self.shards[index] = Shard(Rows())
            copies = [rank for rank, summary in enumerate(summaries) if summary.size and rank not in originals]
            if copies:
                self.notes.append(f"The {side} rows of ranks {copies} repeat another rank's, and count once.")
        if self.notes:
            self.notes.append(
                "Give each rank its own share of the data and its own seed, for example with "
                "`torch.Generator().manual_seed(seed + trainer.global_rank)`."
            )
        self.num_real, self.num_fake = (sum(summary.size for summary in side) for side in self._sides)

    @property
    def fault(self) -> str | None:
        """Why the rows cannot be scored, if they cannot."""
        real, fake = (sum(summary.non_finite for summary in side) for side in self._sides)
        if real or fake:
            return f"{real} of {self.num_real} real and {fake} of {self.num_fake} fake rows are not finite"
        if min(self.num_real, self.num_fake) < MIN_ROWS:
            return f"each side needs at least {MIN_ROWS} rows, got {self.num_real} real and {self.num_fake} fake"
        return None

    @property
    def sides_are_identical(self) -> bool:
        real, fake = (sum(summary.checksum for summary in side) % 2**64 for side in self._sides)
        return real == fake

    @property
    def num_distinct_fake(self) -> int:
        """Exact, unless ranks share rows and hold more than a sketch. The sketches then estimate the overlap."""
        summaries = self._sides[1]
        if not summaries:
            return 0
        keys = np.concatenate([summary.sketch for summary in summaries])
        ends = [summary.sketch[-1] for summary in summaries if summary.num_distinct > _SKETCH_SIZE]
        keys = keys[keys <= min(ends)] if ends else keys
        return round(sum(summary.num_distinct for summary in summaries) * len(np.unique(keys)) / len(keys))


def _common_layout(by_rank: list[list[Summary]]) -> str | None:
    holders: dict[str, str] = {}
    for rank, pair in enumerate(by_rank):
        for side, summary in zip(SIDES, pair, strict=True):
            if summary.layout is not None:
                holders.setdefault(summary.layout, f"the {side} side" + (f" on rank {rank}" * (len(by_rank) > 1)))
    if len(holders) > 1:
        raise ValueError(f"All rows must be alike, but {' and '.join(f'{v} has {k}' for k, v in holders.items())}.")
    return next(iter(holders), None)


def _original_ranks(summaries: list[Summary]) -> list[int]:
    originals: list[int] = []
    for rank in sorted(range(len(summaries)), key=lambda rank: -summaries[rank].size):
        if summaries[rank].size and not any(summaries[rank].repeats(summaries[other]) for other in originals):
            originals.append(rank)
    return originals
