"""From the rows on all ranks to counts in cells. Classes and functions both come here, a function in a world of one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.hashing import find
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets, notes_on_repeats, prepare
from torchmetrics_frontier.estimation.cells import design_effect, joining_singles, noise_floor
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import integrals
from torchmetrics_frontier.quantizers.categories import Categories
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally, count_all
from torchmetrics_frontier.quantizers.learned import bins, blur
from torchmetrics_frontier.quantizers.learned.learner import Learned
from torchmetrics_frontier.two_sample.cells import draw_cells, suited_quantizer
from torchmetrics_frontier.two_sample.conditions import Classes
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS, Evaluation
from torchmetrics_frontier.two_sample.groups import find_groups
from torchmetrics_frontier.two_sample.presets import Preset

#: The codes that follow the learner's: one for the classes that each side lacks, one for surplus copies, and one for
#: each frequent row.
_LACKING, _SURPLUS, _FREQUENT = bins.NUM_CODES, bins.NUM_CODES + 2, bins.NUM_CODES + 3


def evaluate(rows: Mapping[str, Rows], preset: Preset, world: World) -> Evaluation:
    """Count both sides in shared cells. Every rank must call it.

    Data that cannot be scored gives an evaluation without counts, whose notes say why.
    """
    sets = prepare(rows, world, preset.fitted.frame if preset.fitted else None)
    layout, notes = sets["real"].layout, notes_on_repeats(sets)
    try:
        require_scorable(sets)
        # The papers' protocols take rows as they come, so there only ids are heeded, and only by the test.
        if preset.corrects_bias or any(part.has_ids for part in sets.values()):
            groups, warnings = find_groups(sets, isinstance(preset.method, Categories) and not preset.fitted, world)
            sets, notes = {side: replace(part, groups=groups) for side, part in sets.items()}, [*notes, *warnings]
        classes = Classes.of(sets, world) if layout.condition and layout.condition.is_labels else None
        if preset.learner and not layout.is_labels:
            return replace(learn(sets, preset, classes, world), notes=notes)
        cells = draw_cells(sets, preset, classes, world)
        return Evaluation([*notes, *cells.notes], sets, cells.finest, classes, cells=cells)
    except UnscorableError as error:
        return Evaluation([str(error), *notes], sets)


def learn(sets: SampleSets, preset: Preset, classes: Classes | None, world: World) -> Evaluation:
    """Count both sides in bins of a learned score. Every rank must call it."""
    assert preset.learner
    plan = preset.plan(sets)
    sample = preset.learner.select(sets, plan, world)
    if not preset.reused:  # the report's cells come later, but must be possible
        suited_quantizer(preset, sample, plan)
    learned = preset.learner.learn(sample, plan, preset.has_blur)
    return Evaluation([], sets, count_levels(learned, classes, world), classes, learned=learned)


def require_scorable(sets: SampleSets) -> None:
    if any(rows.non_finite for rows in sets.values()):
        counts = " and ".join(f"{rows.non_finite} of {rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"{counts} rows are not finite")
    if any(rows.size < MIN_ROWS for rows in sets.values()):
        sizes = " and ".join(f"{rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"each side needs at least {MIN_ROWS} rows, got {sizes}")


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
