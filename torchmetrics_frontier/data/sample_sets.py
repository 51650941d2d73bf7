"""Named sets of samples whose rows are spread over the ranks, and what all ranks know of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.frames import Frame, agree_on_frame
from torchmetrics_frontier.data.groups import Groups
from torchmetrics_frontier.data.hashing import Keys, find, fingerprint, occurrences, scramble
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Integers, Rows

SKETCH_SIZE = 2048
#: Enough keys to tell a copy of a shard from an independent one.
_COMPARED_KEYS = 256
#: A sorted or periodic sequence has far fewer kinds of neighbouring pairs than this share of a shuffled one's.
_SHUFFLED_SHARE = 0.8
SIDES = ("real", "fake")
_Counted = tuple[Keys, Integers]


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

    def repeats(self, longer: Summary) -> bool:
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

    def _was_drawn_like(self, longer: Summary) -> bool:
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
    def of(cls, rows: Rows) -> Shard:
        keys, non_finite = fingerprint(rows)
        distinct = np.unique(keys, return_index=True, return_counts=True)
        return cls(rows, keys, non_finite, np.ones(len(keys), np.bool_), *distinct)

    def of_other(self, rows: Rows) -> Shard:
        """The shard of other rows in place of these, of which the same ones count."""
        keys, counted = fingerprint(rows)[0], np.flatnonzero(self.is_counted)
        distinct, firsts, counts = np.unique(keys[counted], return_index=True, return_counts=True)
        return Shard(rows, keys, self.non_finite, self.is_counted, distinct, counted[firsts], counts)

    def counting_only(self, keys: Keys, counts: Integers) -> Shard:
        """The shard in which only the first `counts` rows with each of the sorted `keys` count."""
        is_counted = occurrences(self.keys) < np.append(counts, 0)[find(keys, self.keys)]
        positions = self.positions[find(self.distinct, keys)]
        return replace(self, is_counted=is_counted, distinct=keys, positions=positions, counts=counts)

    def count(self, keys: Keys) -> Integers:
        """How often each of `keys` is counted."""
        return np.asarray(np.append(self.counts, 0)[find(self.distinct, keys)])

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


@dataclass(frozen=True)
class SampleSet:
    """This rank's shard, and the totals over all ranks.

    Attributes:
        shard: This rank's rows.
        frame: What has made them of the rows that were fed.
        summaries: By rank, those of the rows that count.
        repeating_ranks: The ranks that repeat another's rows. Only the rest of theirs count.
        groups: Those of all sets that are compared, once they have been found.
    """

    shard: Shard
    frame: Frame
    summaries: Mapping[int, Summary]
    repeating_ranks: list[int] = field(default_factory=list)
    groups: Groups = field(default_factory=Groups)

    @property
    def layout(self) -> Layout:
        return self.frame.layout

    @property
    def size(self) -> int:
        return sum(summary.size for summary in self.summaries.values())

    @property
    def non_finite(self) -> int:
        return sum(summary.non_finite for summary in self.summaries.values())

    @property
    def has_ids(self) -> bool:
        return any(summary.has_ids for summary in self.summaries.values())

    @property
    def checksum(self) -> int:
        return sum(summary.checksum for summary in self.summaries.values()) % 2**64

    @property
    def num_distinct(self) -> int:
        """Exact, unless ranks share rows and hold more than a sketch. The sketches then estimate the overlap."""
        summaries = self.summaries.values()
        if not summaries:
            return 0
        keys = np.concatenate([summary.sketch for summary in summaries])
        ends = [summary.sketch[-1] for summary in summaries if summary.num_distinct > SKETCH_SIZE]
        keys = keys[keys <= min(ends)] if ends else keys
        return round(sum(summary.num_distinct for summary in summaries) * len(np.unique(keys)) / len(keys))

    def with_rows(self, rows: Rows) -> SampleSet:
        """The set with `rows` in place of this rank's, which keep their keys."""
        return replace(self, shard=replace(self.shard, rows=rows))


SampleSets = Mapping[str, SampleSet]


def prepare(rows: Mapping[str, Rows], world: World, fitted: Frame | None = None) -> dict[str, SampleSet]:
    """Put sets that are compared into one frame, hash their rows, and exchange summaries. Every rank must call it."""
    frame = agree_on_frame(rows, world, fitted)
    shards = world.run(lambda: {name: Shard.of(frame(part)) for name, part in rows.items()})
    summaries = _exchange_summaries(shards, world)
    for name, by_rank in summaries.items():
        if 0 < len(lacking := [rank for rank, own in by_rank.items() if not own.has_ids]) < len(by_rank):
            raise ValueError(f"All of `{name}` need a `group` if any has one, but those on ranks {lacking} have none.")
    sets = {name: SampleSet(shard, frame, summaries[name]) for name, shard in shards.items()}
    return {name: _without_repeats(part, world) for name, part in sets.items()}


def notes_on_repeats(sets: SampleSets) -> list[str]:
    """What to tell the user about ranks that repeat each other."""
    notes = [
        f"Most `{name}` rows of ranks {rows.repeating_ranks} repeat another rank's, and those count once."
        for name, rows in sets.items()
        if rows.repeating_ranks
    ]
    advice = (
        "Give each rank its own share of the data and its own seed, for example with "
        "`torch.Generator().manual_seed(seed + trainer.global_rank)`."
    )
    return [*notes, advice] if notes else []


def _exchange_summaries(shards: Mapping[str, Shard], world: World) -> dict[str, dict[int, Summary]]:
    by_rank = world.gather(lambda: {name: shard.summary() for name, shard in shards.items() if shard.rows})
    return {name: {rank: held[name] for rank, held in enumerate(by_rank) if name in held} for name in shards}


def _without_repeats(rows: SampleSet, world: World) -> SampleSet:
    """Only if a rank repeats another do all their keys travel, to find the rows that are its own."""
    shard, summaries = rows.shard, rows.summaries
    ranks = sorted(summaries, key=lambda rank: -summaries[rank].size)
    sources = {
        rank: repeated
        for place, rank in enumerate(ranks)
        if (repeated := [earlier for earlier in ranks[:place] if summaries[rank].repeats(summaries[earlier])])
    }
    if not sources:
        return rows

    def own_part(by_rank: list[_Counted], rank: int) -> _Counted:
        keys, counts = by_rank[rank]
        repeated = np.zeros_like(counts)
        for source_keys, source_counts in (by_rank[source] for source in sources[rank]):
            repeated = np.maximum(repeated, np.append(source_counts, 0)[find(source_keys, keys)])
            if (repeated >= counts).all():
                break
        return keys[counts > repeated], (counts - repeated)[counts > repeated]

    own = world.reduce(
        lambda: (shard.distinct, shard.counts), lambda by_rank: {r: own_part(by_rank, r) for r in sources}
    )
    counted = shard.counting_only(*own[world.rank]) if world.rank in own else shard
    return SampleSet(counted, rows.frame, _exchange_summaries({"": counted}, world)[""], sorted(sources))
