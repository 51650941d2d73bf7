"""Named sets of samples whose rows are spread over the ranks, and what all ranks know of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import Keys, find, fingerprint
from torchmetrics_frontier.data.rows import LABELS, Integers, Rows, layout

_SKETCH_SIZE = 2048
#: Enough keys to tell a copy of a shard from an independent one.
_COMPARED_KEYS = 256


@dataclass(frozen=True)
class Summary:
    """A bounded description of a shard. The sketch is its smallest distinct keys, with their counts."""

    size: int
    layout: str
    shape: tuple[int, ...]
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
        keys, counts = self.sketch[:_COMPARED_KEYS], self.sketch_counts[:_COMPARED_KEYS]
        agrees = np.append(longer.sketch_counts, 0)[find(longer.sketch, keys)] == counts
        if longer.num_distinct > _SKETCH_SIZE:  # past the end of its sketch, absence means nothing
            agrees = agrees[keys <= longer.sketch[-1]]
        all_distinct = self.num_distinct == self.size and longer.num_distinct == longer.size
        enough, share = (5, 0.5) if all_distinct else (32, 0.8)
        return len(agrees) >= enough and bool(agrees.mean() > share)


@dataclass(frozen=True)
class Shard:
    """One rank's rows of a set, and their keys. Each `distinct` key has a position and a count."""

    rows: Rows
    keys: Keys
    non_finite: int
    distinct: Keys
    positions: Integers
    counts: Integers

    @classmethod
    def of(cls, rows: Rows) -> "Shard":
        keys, non_finite = fingerprint(rows)
        return cls(rows, keys, non_finite, *np.unique(keys, return_index=True, return_counts=True))

    def count(self, keys: Keys) -> Integers:
        """How often each of `keys` occurs."""
        return np.append(self.counts, 0)[find(self.distinct, keys)]

    def summary(self) -> Summary:
        return Summary(
            size=len(self.rows),
            layout=layout(self.rows.first),
            shape=tuple(self.rows.first.shape[1:]),
            non_finite=self.non_finite,
            checksum=int(self.keys.sum()),
            num_distinct=len(self.distinct),
            sketch=self.distinct[:_SKETCH_SIZE],
            sketch_counts=self.counts[:_SKETCH_SIZE],
        )


@dataclass(frozen=True)
class SampleSet:
    """This rank's shard, and the totals over all ranks.

    Attributes:
        shard: This rank's rows.
        is_counted: Whether it has any, and they do not repeat another rank's.
        summaries: By rank, those of the shards that count.
        repeating_ranks: The ranks whose shards do not.
        non_finite: The rows of any rank that are not finite.
    """

    shard: Shard
    is_counted: bool
    summaries: Mapping[int, Summary]
    repeating_ranks: list[int]
    non_finite: int

    @property
    def counted(self) -> Shard:
        return self.shard if self.is_counted else Shard.of(Rows())

    @property
    def size(self) -> int:
        return sum(summary.size for summary in self.summaries.values())

    @property
    def checksum(self) -> int:
        return sum(summary.checksum for summary in self.summaries.values()) % 2**64

    @property
    def first(self) -> Summary:
        """The summary that stands for all in layout and shape."""
        return self.summaries[min(self.summaries)]

    @property
    def num_distinct(self) -> int:
        """Exact, unless ranks share rows and hold more than a sketch. The sketches then estimate the overlap."""
        summaries = self.summaries.values()
        if not summaries:
            return 0
        keys = np.concatenate([summary.sketch for summary in summaries])
        ends = [summary.sketch[-1] for summary in summaries if summary.num_distinct > _SKETCH_SIZE]
        keys = keys[keys <= min(ends)] if ends else keys
        return round(sum(summary.num_distinct for summary in summaries) * len(np.unique(keys)) / len(keys))

    def with_rows(self, rows: Rows) -> "SampleSet":
        """The set with `rows` in place of this rank's, which keep their keys."""
        return replace(self, shard=replace(self.shard, rows=rows))


SampleSets = Mapping[str, SampleSet]


def prepare(rows: Mapping[str, Rows], world: World) -> SampleSets:
    """Hash this rank's rows, and exchange their summaries. Every rank must call it."""
    shards = world.run(lambda: {name: Shard.of(part) for name, part in rows.items()})
    by_rank = world.gather(lambda: {name: shard.summary() for name, shard in shards.items() if shard.rows})
    sets = {}
    for name, shard in shards.items():
        summaries = {rank: held[name] for rank, held in enumerate(by_rank) if name in held}
        require_alike({f"`{name}` on rank {rank}": summary for rank, summary in summaries.items()})
        originals = _originals(summaries)
        repeating = sorted(summaries.keys() - originals.keys())
        non_finite = sum(summary.non_finite for summary in summaries.values())
        sets[name] = SampleSet(shard, world.rank in originals, originals, repeating, non_finite)
    return sets


def require_alike(summaries: Mapping[str, Summary]) -> None:
    """Raise unless these shards, named by where they are, have one layout."""
    places = {summary.layout: place for place, summary in summaries.items()}
    if len(places) > 1:
        raise ValueError(f"All rows must be alike, but {' and '.join(f'{v} has {k}' for k, v in places.items())}.")


def notes_on_repeats(sets: SampleSets) -> list[str]:
    """What to tell the user about ranks that repeat each other."""
    notes = [
        f"The `{name}` rows of ranks {rows.repeating_ranks} repeat another rank's, and count once."
        for name, rows in sets.items()
        if rows.repeating_ranks
    ]
    advice = (
        "Give each rank its own share of the data and its own seed, for example with "
        "`torch.Generator().manual_seed(seed + trainer.global_rank)`."
    )
    return [*notes, advice] if notes else []


def _originals(summaries: Mapping[int, Summary]) -> dict[int, Summary]:
    originals: dict[int, Summary] = {}
    for rank, summary in sorted(summaries.items(), key=lambda item: -item[1].size):
        if not any(summary.repeats(longer) for longer in originals.values()):
            originals[rank] = summary
    return originals
