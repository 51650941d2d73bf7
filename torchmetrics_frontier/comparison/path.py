"""From the rows on all ranks to a report. Classes and functions both take this path, a function in a world of one.

prepare → select a sample → fit → count → estimate → report
"""

from collections.abc import Mapping
from dataclasses import dataclass

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.comparison.evaluation import Evaluation, Score, Value
from torchmetrics_frontier.comparison.findings import describe, standard_error
from torchmetrics_frontier.comparison.presets import Preset
from torchmetrics_frontier.comparison.report import FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SampleSets, notes_on_repeats, prepare, require_alike
from torchmetrics_frontier.estimation.integral import IntegralScore
from torchmetrics_frontier.estimation.permutation import too_alike
from torchmetrics_frontier.quantization.counting import count
from torchmetrics_frontier.quantization.protocol import FittedQuantizer
from torchmetrics_frontier.quantization.sampling import select

MIN_ROWS = 10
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
        sets = prepare(rows, world)
        try:
            _require_scorable(sets)
            evaluation = _quantize(sets, self.preset, world)
        except UnscorableError as error:
            return Evaluation([str(error), *notes_on_repeats(sets)], sets)
        if sets["real"].checksum != sets["fake"].checksum and too_alike(evaluation.runs[0], self.preset.seed):
            evaluation.notes.append(_PAIRED)
        return evaluation

    def estimate(self, evaluation: Evaluation) -> Value:
        return self.score(evaluation.runs)

    def report(self, evaluation: Evaluation, world: World) -> TwoSampleReport:
        return describe(evaluation, self.score, self.preset.seed, world)


@dataclass(frozen=True)
class IntegralMeasure(Measure):
    """The frontier integral, whose report also has a standard error and two parts."""

    score: IntegralScore

    def report(self, evaluation: Evaluation, world: World) -> FrontierIntegralReport:
        shared, stderr = vars(super().report(evaluation, world)), standard_error(evaluation, world)
        missing, excess = self.score.split(evaluation.runs)
        return FrontierIntegralReport(**shared, stderr=stderr, missing=missing, excess=excess)


def _require_scorable(sets: SampleSets) -> None:
    require_alike({f"`{name}`": rows.first for name, rows in sets.items() if rows.size})
    if any(rows.non_finite for rows in sets.values()):
        counts = " and ".join(f"{rows.non_finite} of {rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"{counts} rows are not finite")
    if any(rows.size < MIN_ROWS for rows in sets.values()):
        sizes = " and ".join(f"{rows.size} {name}" for name, rows in sets.items())
        raise UnscorableError(f"each side needs at least {MIN_ROWS} rows, got {sizes}")


def _quantize(sets: SampleSets, preset: Preset, world: World) -> Evaluation:
    plan, layout = preset.plan(min(rows.size for rows in sets.values())), sets["real"].first.layout
    sample = select(sets, preset.method.sample_size(plan.num_cells, layout), plan.num_cells, plan.seed, world)
    quantizer = preset.method.suited_to(sample, plan, layout)

    projection = quantizer.fit_projection(sample, plan)
    points = world.run(lambda: {name: rows.with_rows(projection(rows.counted.rows)) for name, rows in sets.items()})
    cells = quantizer.fit(sample.of(points), plan, projection.dtype)

    fitted = FittedQuantizer(layout, projection, cells)
    return Evaluation(notes_on_repeats(sets), sets, count(cells, points, world), fitted, quantizer.is_blind)
