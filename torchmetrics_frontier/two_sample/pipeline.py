"""From the rows on all ranks to a report. Classes and functions both take this path, a function in a world of one.

prepare → select a sample → fit → count → refine → estimate → report
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.conditions import samples_of
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SampleSets, notes_on_repeats, prepare
from torchmetrics_frontier.estimation.cells import finds_more
from torchmetrics_frontier.estimation.integral import IntegralScore
from torchmetrics_frontier.estimation.permutation import too_alike
from torchmetrics_frontier.quantizers.counting import Tally, assign, count
from torchmetrics_frontier.quantizers.protocol import FittedQuantizer, Plan, Quantizer
from torchmetrics_frontier.quantizers.refinement import Refinement
from torchmetrics_frontier.quantizers.sampling import Sample, select
from torchmetrics_frontier.two_sample.conditions import Classes, crossed, groups_of_vectors
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS, Curve, Evaluation, Score, Value, as_runs
from torchmetrics_frontier.two_sample.findings import describe
from torchmetrics_frontier.two_sample.presets import Preset
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.two_sample.uncertainty import Influences

_PAIRED = (
    "The real and fake counts are more alike than independent samples can be, so the divergence reads too low. "
    "If the fakes are made from the real rows, feed `x[::2]` as real and the outputs of `x[1::2]` as fake."
)


@dataclass(frozen=True)
class Measure:
    """A two-sample metric: a preset that draws the cells, and a score of their counts.

    Every rank must call the methods that take a `world`.
    """

    preset: Preset
    score: Score

    def evaluate(self, rows: Mapping[str, Rows], world: World) -> Evaluation:
        """All that does not depend on the score."""
        sets = prepare(rows, world, self.preset.method.fitted_frame)
        try:
            require_scorable(sets)
            return _quantize(sets, self.preset, world)
        except UnscorableError as error:
            return Evaluation([str(error), *notes_on_repeats(sets)], sets)

    def estimate(self, evaluation: Evaluation) -> Value:
        return self.score(evaluation.runs)

    def curve(self, evaluation: Evaluation) -> Curve:
        return self.score.curve(evaluation.runs)

    def report(self, evaluation: Evaluation, world: World) -> TwoSampleReport:
        value, curve = self.estimate(evaluation), self.curve(evaluation)
        return describe(evaluation, self.score, value, curve, self.preset.seed, world)


class DivergenceMeasure(Measure):
    """A divergence, which stays under the limit that keeps far models in order."""

    def estimate(self, evaluation: Evaluation) -> Value:
        return evaluation.limited(self.score)

    def curve(self, evaluation: Evaluation) -> Curve:
        return evaluation.limited(self.score.curve)


class IntegralMeasure(DivergenceMeasure):
    """The frontier integral, whose report also has a standard error and two parts."""

    score: IntegralScore

    def report(self, evaluation: Evaluation, world: World) -> FrontierIntegralReport:
        shared = vars(super().report(evaluation, world))
        value = shared["value"]
        missing = value * self.score.missing_share(evaluation.runs)
        stderr = Influences.of(value, evaluation, self.score, world).stderr(world)
        return FrontierIntegralReport(**shared, stderr=stderr, missing=missing, excess=value - missing)


def require_scorable(sets: SampleSets) -> None:
    if any(rows.non_finite for rows in sets.values()):
        counts = " and ".join(f"{rows.non_finite} of {rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"{counts} rows are not finite")
    if any(rows.size < MIN_ROWS for rows in sets.values()):
        sizes = " and ".join(f"{rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"each side needs at least {MIN_ROWS} rows, got {sizes}")


def _quantize(sets: SampleSets, preset: Preset, world: World) -> Evaluation:
    plan, layout = preset.plan(min(rows.size for rows in sets.values())), sets["real"].layout
    sample = select(sets, preset.method.sample_size(plan.num_cells, layout), plan.num_cells, plan.seed, world)
    quantizer = preset.method.suited_to(sample, plan, layout)
    fitted, shown = _fit_and_count(quantizer, sample, plan)

    impartial = quantizer.impartial(sample, plan, layout)
    coarse = shown if impartial is quantizer else _fit_and_count(impartial, sample, plan)[1]
    coarse = coarse.with_single_rows_joined() if plan.corrects_bias else coarse
    notes, are_equal = notes_on_repeats(sets), sets["real"].checksum == sets["fake"].checksum
    may_be_alike = are_equal or impartial.takes_paired_sides or (layout.condition and layout.condition.is_labels)
    if not may_be_alike and too_alike(as_runs(coarse)[0], plan.seed):
        notes.append(_PAIRED)

    evaluation = Evaluation(notes, sets, fitted, preset.method.is_blind, shown, coarse)
    if layout.condition:
        evaluation = _with_conditions(evaluation, sample)
    # Equal samples differ at most in their conditions, and leave nothing to learn from.
    can_learn = not layout.condition or len(shown.runs[0]["real"]) > 1
    refinement = impartial.refine(sample, plan, evaluation.coarse) if can_learn else Refinement(evaluation.coarse)
    fine = (
        evaluation.classes.with_lacking_apart(refinement.tally, sets, world) if evaluation.classes else refinement.tally
    )
    return replace(evaluation, refinement=refinement, best=_better(fine, evaluation.coarse))


def _with_conditions(evaluation: Evaluation, sample: Sample) -> Evaluation:
    """The coarse cells are split by condition, if that finds more."""
    sets, world, layout = sample.sets, sample.world, sample.sets["real"].layout
    classes = Classes.of(sets, world) if layout.condition and layout.condition.is_labels else None
    groups = classes.groups() if classes else groups_of_vectors(sample)
    candidates = [crossed(evaluation.coarse, groups, sets, world).with_single_rows_joined(), evaluation.coarse]
    if classes:
        candidates = [classes.with_lacking_apart(tally, sets, world) for tally in candidates]
    return replace(
        evaluation, coarse=_better(*candidates), crossed=crossed(evaluation.shown, groups, sets, world), classes=classes
    )


def _better(fine: Tally, coarse: Tally) -> Tally:
    return fine if fine is coarse or finds_more(as_runs(fine), as_runs(coarse)) else coarse


def _fit_and_count(quantizer: Quantizer, sample: Sample, plan: Plan) -> tuple[FittedQuantizer, Tally]:
    """The cells are those of the samples, without any conditions."""
    sets, world = (
        {name: rows.with_rows(samples_of(rows.shard.rows)) for name, rows in sample.sets.items()},
        sample.world,
    )
    sample = sample.of(sets)
    projection = quantizer.fit_projection(sample, plan)
    points = world.run(lambda: {name: rows.with_rows(projection(rows.shard.rows)) for name, rows in sets.items()})
    cells = quantizer.fit(sample.of(points), plan, projection.dtype)
    fitted = quantizer.for_reuse(sets["real"].frame, projection, cells, sample)
    return fitted, count(assign(cells, points, world), sets, world)
