"""From the rows on all ranks to counts in cells. Classes and functions both come here, a function in a world of one."""

from collections.abc import Mapping
from dataclasses import replace

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SampleSets, notes_on_repeats, prepare
from torchmetrics_frontier.two_sample.cells import draw_cells
from torchmetrics_frontier.two_sample.conditions import Classes
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS, Evaluation
from torchmetrics_frontier.two_sample.groups import find_groups
from torchmetrics_frontier.two_sample.levels import count_levels
from torchmetrics_frontier.two_sample.presets import Preset


def evaluate(rows: Mapping[str, Rows], preset: Preset, world: World) -> Evaluation:
    """Count both sides in shared cells. Every rank must call it.

    Data that cannot be scored gives an evaluation without counts, whose notes say why.
    """
    sets = prepare(rows, world, preset.method.fitted_frame)
    layout, notes = sets["real"].layout, notes_on_repeats(sets)
    try:
        require_scorable(sets)
        # The papers' protocols take rows as they come, so there only ids are heeded, and only by the test.
        if preset.corrects_bias or any(part.has_ids for part in sets.values()):
            groups, warnings = find_groups(sets, preset.method.counts_keys, world)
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
    plan = preset.plan(min(rows.size for rows in sets.values()))
    sample = preset.learner.select(sets, plan, world)
    preset.method.suited_to(sample, plan, sets["real"].layout)  # the report's cells come later, but must be possible
    learned = preset.learner.learn(sample, plan, preset.has_blur)
    return Evaluation([], sets, count_levels(learned, classes, world), classes, learned=learned)


def require_scorable(sets: SampleSets) -> None:
    if any(rows.non_finite for rows in sets.values()):
        counts = " and ".join(f"{rows.non_finite} of {rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"{counts} rows are not finite")
    if any(rows.size < MIN_ROWS for rows in sets.values()):
        sizes = " and ".join(f"{rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"each side needs at least {MIN_ROWS} rows, got {sizes}")
