"""From the learner's codes to the counts at each level of blur."""

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import find
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.estimation.cells import joining_singles, noise_floor
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import integrals
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally
from torchmetrics_frontier.quantizers.learned import bins, blur
from torchmetrics_frontier.quantizers.learned.learner import Learned
from torchmetrics_frontier.two_sample.conditions import Classes
from torchmetrics_frontier.two_sample.evaluation import SIDES


def count_levels(learned: Learned, classes: Classes | None, world: World) -> Tally:
    """With a run for each level. Every rank must call it.

    The stack picks among many experts, so its bins show a little by luck. A level is counted in them if they find more
    than the blind cells, and if it or the sharp level shows more than luck does.
    """
    codes, num_codes = world.run(lambda: _with_cells_of_their_own(learned, classes))

    def count() -> dict[str, Integers]:
        return {
            side: np.array([np.bincount(level + 1, minlength=num_codes + 1)[1:] for level in own])
            for side, own in codes.items()
        }

    def add(by_rank: list[dict[str, Integers]]) -> Integers:
        return np.stack([np.sum([own[side] for own in by_rank if side in own], 0) for side in SIDES], 1)

    tables = world.reduce(count, add)
    candidates = [_fine_and_blind(table) for table in tables]
    counts = [[Counts.in_cells(table, cells) for cells in pair] for table, pair in zip(tables, candidates, strict=True)]
    fine, blind = (integrals(runs).corrected for runs in zip(*counts, strict=True))
    is_plain = fine > learned.repeats * np.array([noise_floor(pair[0]) for pair in counts])
    choices = np.where((is_plain | is_plain[-1]) & (fine > blind), 0, 1)

    runs = [
        dict(zip(SIDES, np.array(pair[choice], np.int64), strict=True))
        for pair, choice in zip(counts, choices, strict=True)
    ]
    cells = [np.append(pair[choice], UNCOUNTED) for pair, choice in zip(candidates, choices, strict=True)]
    local = world.run(lambda: {side: np.stack([*map(np.take, cells, own)]) for side, own in codes.items()})
    return Tally(runs, local, blur.WEIGHTS if len(runs) > 1 else ())


def _with_cells_of_their_own(learned: Learned, classes: Classes | None) -> tuple[dict[str, Integers], int]:
    """At every level, the classes that a side lacks get a code. Without blur, so does each frequent row."""
    frequent, sets, codes = np.sort(learned.sample.keys[learned.is_frequent]), learned.sample.sets, {}
    for side, own in learned.codes.items():
        codes[side] = own.copy()
        if len(frequent):
            index = find(frequent, sets[side].shard.keys)
            has_own = (index < len(frequent)) & (own[-1] != UNCOUNTED)
            codes[side][-1, has_own] = bins.NUM_CODES + len(SIDES) + index[has_own]
        if classes:
            lacking = classes.lacking_sides()[classes.local[side]]
            codes[side] = np.where((lacking > 0) & (own != UNCOUNTED), bins.NUM_CODES + lacking - 1, codes[side])
    return codes, bins.NUM_CODES + len(SIDES) + len(frequent)


def _fine_and_blind(table: Integers) -> list[Integers]:
    """Two ways to map the codes of one level to cells, given their counts by side."""
    bin_of, blind_of = np.divmod(np.arange(bins.NUM_CODES), bins.MOST_BLIND)
    fine_of = bins.joined(*table[:, : bins.NUM_CODES].reshape(2, bins.NUM_BINS, -1).sum(2))[bin_of]
    own, pooled = np.arange(bins.NUM_CODES, table.shape[1]), table.sum(0)
    both = (np.concatenate([cells, own]) for cells in (fine_of, blind_of))
    return [joining_singles(np.bincount(cells, pooled))[cells] for cells in both]
