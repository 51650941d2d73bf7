"""Cells that are drawn on a sample, such as those of k-means. They give `coarse`, or without a learner the value."""

from dataclasses import dataclass, field, replace

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.conditions import samples_of
from torchmetrics_frontier.data.groups import units_of
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.estimation.cells import finds_more
from torchmetrics_frontier.estimation.permutation import too_alike
from torchmetrics_frontier.quantizers.categories import Categories, Labels
from torchmetrics_frontier.quantizers.clusterers import UserQuantizer
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally, assign, count
from torchmetrics_frontier.quantizers.projection import Affine
from torchmetrics_frontier.quantizers.protocol import Plan, Quantizer
from torchmetrics_frontier.quantizers.sampling import Sample, select
from torchmetrics_frontier.two_sample.conditions import Classes, crossed, groups_of_vectors
from torchmetrics_frontier.two_sample.presets import FittedQuantizer, Preset

#: Reused cells favour a side if they were drawn on this much more of its rows than of the other's.
_UNEVEN = 0.1
#: The projection needs so many rows, however few the quantizer does.
_FEWEST_SAMPLED = 4096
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
    plan, layout, groups = preset.plan(sets), sets["real"].layout, sets["real"].groups
    size = (Labels() if layout.is_labels else preset.method).sample_size(plan.num_cells)
    sample = select(sets, max(size, _FEWEST_SAMPLED), plan.num_cells, plan.seed, world)
    # The cells are those of the samples, without any conditions.
    bare = sample.of({side: rows.with_rows(samples_of(rows.shard.rows)) for side, rows in sets.items()})

    if preset.reused:
        fitted, points = preset.reused, _projected(bare, preset.reused.projection)
        shown = count(assign(fitted.cells, points.sets, world), sets, world)
    else:
        fitted, shown = _fit_and_count(suited_quantizer(preset, sample, plan), bare, preset, plan)
    tested = coarse = shown
    if preset.reused and _favour_a_side(fitted, sample):
        coarse = _fit_and_count(suited_quantizer(preset, sample, plan), bare, preset, plan)[1]
    if groups.are_dependent and not isinstance(fitted.origin, Categories) and not (preset.reused and coarse is shown):
        tested = _in_halves(fitted.origin, bare, preset, plan)
        coarse = tested if preset.corrects_bias else coarse

    coarse = coarse.with_singles_joined() if preset.corrects_bias else coarse
    is_corrected = (preset.corrects_bias and groups.are_plural) or (preset.learner and not layout.is_labels)
    may_be_alike = is_corrected or classes or sets["real"].checksum == sets["fake"].checksum
    notes = [_PAIRED] if not may_be_alike and too_alike(coarse.counts[0], plan.seed) else []

    all_tested = [tested]
    if layout.condition:
        by_condition = classes.groups() if classes else groups_of_vectors(sample)
        all_tested.append(crossed(tested, by_condition, sets, world))
        candidates = [crossed(coarse, by_condition, sets, world).with_singles_joined(), coarse]
        coarse = _better(*(classes.with_lacking_apart(t, sets, world) if classes else t for t in candidates))
    finest = coarse
    if layout.is_labels and preset.corrects_bias and fitted.cells.num_cells < len(sample.keys):
        finest = _better(_fit_and_count(Categories(), bare, preset, plan)[1].with_singles_joined(), coarse)
    return DrawnCells(replace(fitted, learner=preset.learner_name), shown, all_tested, coarse, finest, notes)


def suited_quantizer(preset: Preset, sample: Sample, plan: Plan) -> Quantizer:
    """The preset's, unless labels or a few distinct rows need no geometry. It raises for data that it cannot take."""
    quantizer, sets = preset.method, sample.sets
    if isinstance(quantizer, UserQuantizer):
        if sets["real"].layout.is_labels:
            raise ValueError("Integers of shape (n,) are category labels, which take no `quantizer`. Pass floats.")
        return quantizer
    if sets["real"].layout.is_labels:
        return quantizer if isinstance(quantizer, Categories) else Labels()
    if sample.is_complete and len(sample.keys) <= plan.num_cells:
        quantizer = Categories()
    # With most rows alone in their cell, any two samples would look disjoint.
    num_cells = len(sample.keys) if isinstance(quantizer, Categories) else plan.num_cells
    if 2 * num_cells > sum(rows.size for rows in sets.values()):
        sizes = " and ".join(f"{rows.size} {side}" for side, rows in sets.items())
        raise UnscorableError(f"{sizes} rows are too few for {num_cells} clusters")
    return quantizer


def _fit_and_count(quantizer: Quantizer, sample: Sample, preset: Preset, plan: Plan) -> tuple[FittedQuantizer, Tally]:
    """Keys need no projection, and a user's clusterer gets the rows as they were fed."""
    projection = None if isinstance(quantizer, Categories | UserQuantizer) else preset.fit_projection(sample, plan)
    points, world = _projected(sample, projection), sample.world
    cells = quantizer.fit(points, replace(plan, dtype=projection.dtype) if projection else plan)
    fitted = FittedQuantizer(sample.sets["real"].frame, projection, cells, quantizer, sample.keys)
    return fitted, count(assign(cells, points.sets, world), sample.sets, world)


def _projected(sample: Sample, projection: Affine | None) -> Sample:
    if projection is None:
        return sample
    sets = sample.sets.items()
    return sample.of(
        sample.world.run(lambda: {side: rows.with_rows(projection(rows.shard.rows)) for side, rows in sets})
    )


def _favour_a_side(fitted: FittedQuantizer, sample: Sample) -> bool:
    """In many dimensions, cells fit the rows that they were drawn on far better than other rows."""
    seen_shares = sample.set_weights @ np.isin(sample.keys, fitted.seen_keys) / sample.set_weights.sum(1).clip(1e-9)
    return bool(np.ptp(seen_shares) > _UNEVEN)


def _in_halves(quantizer: Quantizer, sample: Sample, preset: Preset, plan: Plan) -> Tally:
    """Each half of the groups, in cells that were drawn on the other. Cells would settle on groups that they see."""
    groups, halves, by_half = sample.sets["real"].groups, units_of(sample.names(), 2), []
    for half in (0, 1):
        other = sample.only((halves != half) | (halves == half).all())
        smaller = replace(plan, num_cells=max(1, min(plan.num_cells, len(other.keys) // 2)))
        by_half.append(_fit_and_count(quantizer, other, preset, smaller)[1].local_cells)
    local = {
        side: np.where(groups.units(side, 2), 2 * by_half[1][side] + 1, 2 * cells).clip(min=UNCOUNTED)
        for side, cells in by_half[0].items()
    }
    return count(local, sample.sets, sample.world)


def _better(fine: Tally, coarse: Tally) -> Tally:
    return fine if finds_more(fine.counts, coarse.counts) else coarse
