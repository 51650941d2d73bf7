"""Cells that are drawn on a sample, such as those of k-means. They give `coarse`, or without a learner the value."""

from dataclasses import dataclass, field, replace

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.conditions import samples_of
from torchmetrics_frontier.data.groups import units_of
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.estimation.cells import finds_more
from torchmetrics_frontier.estimation.permutation import too_alike
from torchmetrics_frontier.quantizers.categories import Categories
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally, assign, count
from torchmetrics_frontier.quantizers.protocol import FittedQuantizer, Plan, Quantizer
from torchmetrics_frontier.quantizers.sampling import Sample, select
from torchmetrics_frontier.two_sample.conditions import Classes, crossed, groups_of_vectors
from torchmetrics_frontier.two_sample.presets import Preset

_PAIRED = (
    "The real and fake counts are more alike than independent samples can be, so the divergence reads too low. "
    "If the fakes are made from the real rows, feed `x[::2]` as real and the outputs of `x[1::2]` as fake."
)


@dataclass(frozen=True)
class DrawnCells:
    """The counts in a quantizer's cells.

    Attributes:
        shown: Those that a report shows.
        tested: Those for the test, and with conditions also the same for each group of them.
        coarse: Those for an estimate. They favour no side, and are split by condition if that finds more.
        finest: For labels that share cells, a cell for each if that finds more. Otherwise `coarse`.
    """

    quantizer: FittedQuantizer | None = None
    shown: Tally = field(default_factory=Tally)
    tested: list[Tally] = field(default_factory=list)
    coarse: Tally = field(default_factory=Tally)
    finest: Tally = field(default_factory=Tally)
    notes: list[str] = field(default_factory=list)


def draw_cells(sets: SampleSets, preset: Preset, classes: Classes | None, world: World) -> DrawnCells:
    """Every rank must call it."""
    plan, layout = preset.plan(min(rows.size for rows in sets.values())), sets["real"].layout
    sample = select(sets, preset.method.sample_size(plan.num_cells, layout), plan.num_cells, plan.seed, world)
    quantizer = preset.method.suited_to(sample, plan, layout)
    fitted, shown = _fit_and_count(quantizer, sample, plan)

    groups, impartial = sets["real"].groups, quantizer.impartial(sample, plan, layout)
    if groups.are_dependent and not impartial.counts_keys and impartial.fitted_frame is None:
        tested = _in_halves(impartial, sample, plan)
        coarse = tested if plan.corrects_bias else shown
    else:
        tested, coarse = shown, shown if impartial is quantizer else _fit_and_count(impartial, sample, plan)[1]
    coarse = coarse.with_singles_joined() if plan.corrects_bias else coarse
    is_corrected = (plan.corrects_bias and groups.are_plural) or (preset.learner and not layout.is_labels)
    may_be_alike = is_corrected or classes or sets["real"].checksum == sets["fake"].checksum
    notes = [_PAIRED] if not may_be_alike and too_alike(coarse.counts[0], plan.seed) else []

    all_tested = [tested]
    if layout.condition:
        by_condition = classes.groups() if classes else groups_of_vectors(sample)
        all_tested.append(crossed(tested, by_condition, sets, world))
        candidates = [crossed(coarse, by_condition, sets, world).with_singles_joined(), coarse]
        coarse = _better(*(classes.with_lacking_apart(t, sets, world) if classes else t for t in candidates))
    finest = coarse
    if layout.is_labels and plan.corrects_bias and fitted.cells.num_cells < len(sample.keys):
        exact = count(assign(Categories().fit(sample, plan), sets, world), sets, world)
        finest = _better(exact.with_singles_joined(), coarse)
    return DrawnCells(replace(fitted, learner=preset.learner_name), shown, all_tested, coarse, finest, notes)


def _in_halves(quantizer: Quantizer, sample: Sample, plan: Plan) -> Tally:
    """Each half of the groups, in cells that were drawn on the other. Cells would settle on groups that they see."""
    groups, halves, by_half = sample.sets["real"].groups, units_of(sample.names(), 2), []
    for half in (0, 1):
        other = sample.only((halves != half) | (halves == half).all())
        smaller = replace(plan, num_cells=max(1, min(plan.num_cells, len(other.keys) // 2)))
        by_half.append(_fit_and_count(quantizer, other, smaller)[1].local_cells)
    local = {
        side: np.where(groups.units(side, 2), 2 * by_half[1][side] + 1, 2 * cells).clip(min=UNCOUNTED)
        for side, cells in by_half[0].items()
    }
    return count(local, sample.sets, sample.world)


def _better(fine: Tally, coarse: Tally) -> Tally:
    return fine if finds_more(fine.counts, coarse.counts) else coarse


def _fit_and_count(quantizer: Quantizer, sample: Sample, plan: Plan) -> tuple[FittedQuantizer, Tally]:
    """The cells are those of the samples, without any conditions."""
    sets = {name: rows.with_rows(samples_of(rows.shard.rows)) for name, rows in sample.sets.items()}
    sample, world = sample.of(sets), sample.world
    projection = quantizer.fit_projection(sample, plan)
    points = world.run(lambda: {name: rows.with_rows(projection(rows.shard.rows)) for name, rows in sets.items()})
    cells = quantizer.fit(sample.of(points), plan, projection.dtype)
    fitted = quantizer.for_reuse(sets["real"].frame, projection, cells, sample)
    return fitted, count(assign(cells, points, world), sets, world)
