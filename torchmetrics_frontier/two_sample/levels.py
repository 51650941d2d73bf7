"""From the learner's codes to the counts at each level of blur."""

from dataclasses import replace

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import find
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.estimation.cells import design_effect, joining_singles, noise_floor
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import integrals
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally, count_all
from torchmetrics_frontier.quantizers.learned import bins, blur
from torchmetrics_frontier.quantizers.learned.learner import Learned
from torchmetrics_frontier.two_sample.conditions import Classes

#: The codes that follow the learner's: one for the classes that each side lacks, one for surplus copies, and one for
#: each frequent row.
_LACKING, _SURPLUS, _FREQUENT = bins.NUM_CODES, bins.NUM_CODES + 2, bins.NUM_CODES + 3


def count_levels(learned: Learned, classes: Classes | None, world: World) -> Tally:
    """With a run for each level. Every rank must call it.

    The stack picks among many experts, so its bins show a little by luck. A level is counted in them if they find more
    than the blind cells, and if it or the sharp level shows more than luck does.
    """
    sets = learned.sample.sets
    codes = world.run(lambda: _with_cells_of_their_own(learned, classes))
    by_code = count_all(codes, [_FREQUENT + len(sets["real"].groups.frequent)] * learned.num_levels, sets, world)
    candidates = [_fine_and_blind(level) for level in by_code.counts]
    counts = [[level.merged(cells) for cells in pair] for level, pair in zip(by_code.counts, candidates, strict=True)]
    fine, blind = (integrals(runs).corrected for runs in zip(*counts, strict=True))
    is_plain = fine > np.array([noise_floor(pair[0]) for pair in counts])
    choices = np.where((is_plain | is_plain[-1]) & (fine > blind), 0, 1)
    tally = by_code.merged([pair[choice] for pair, choice in zip(candidates, choices, strict=True)])
    return replace(tally, weights=blur.WEIGHTS if learned.num_levels > 1 else ())


def _with_cells_of_their_own(learned: Learned, classes: Classes | None) -> dict[str, Integers]:
    """Classes that a side lacks get theirs at every level. Repeated rows get theirs only without blur."""
    sets, codes = learned.sample.sets, {}
    groups = sets["real"].groups
    for side, own in learned.codes.items():
        codes[side] = own.copy()
        if len(groups.frequent) or groups.num_surplus:
            index = find(groups.frequent, sets[side].shard.keys)
            codes[side][-1] = np.where(index < len(groups.frequent), _FREQUENT + index, own[-1])
            codes[side][-1, groups.is_surplus[side]] = _SURPLUS
        if classes:
            lacking = classes.lacking_sides()[classes.local[side]]
            codes[side] = np.where(lacking > 0, _LACKING + lacking - 1, codes[side])
        codes[side][own == UNCOUNTED] = UNCOUNTED
    return codes


def _fine_and_blind(counts: Counts) -> list[Integers]:
    """Two ways to map the codes of one level to cells."""
    bin_of, blind_of = np.divmod(np.arange(bins.NUM_CODES), bins.MOST_BLIND)
    own = np.arange(bins.NUM_CODES, len(counts.real))
    by_bin = counts.merged(np.concatenate([bin_of, np.full_like(own, bins.NUM_BINS)]))
    fine_of = bins.joined(*by_bin.sides[:, : bins.NUM_BINS] / design_effect(by_bin))[bin_of]
    both = (np.concatenate([cells, own - bins.NUM_CODES + bins.NUM_BINS]) for cells in (fine_of, blind_of))
    return [joining_singles(counts.merged(cells).independent)[cells] for cells in both]
