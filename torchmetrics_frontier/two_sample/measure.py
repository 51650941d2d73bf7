"""A two-sample metric, apart from how it gets its rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.estimation.integral import IntegralScore
from torchmetrics_frontier.two_sample.evaluation import Evaluation, Score, Value
from torchmetrics_frontier.two_sample.findings import describe
from torchmetrics_frontier.two_sample.pipeline import evaluate
from torchmetrics_frontier.two_sample.presets import Preset
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.two_sample.uncertainty import Influences


@dataclass(frozen=True)
class Measure:
    """A preset that draws the cells, and a score of their counts. Every rank must call what takes a `world`."""

    preset: Preset
    score: Score

    def evaluate(self, rows: Mapping[str, Rows], world: World) -> Evaluation:
        """The counts, which metrics with equal presets can share."""
        return evaluate(rows, self.preset, world)

    def estimate(self, evaluation: Evaluation) -> Value:
        return self.score(evaluation.tally.estimated)

    def report(self, evaluation: Evaluation, world: World) -> TwoSampleReport:
        return self.report_and_influences(evaluation, world)[0]

    def report_and_influences(self, evaluation: Evaluation, world: World) -> tuple[TwoSampleReport, Influences | None]:
        """Only the frontier integral has influences, and with them a standard error."""
        report = describe(evaluation, self.preset, self.score, world)
        if not isinstance(self.score, IntegralScore):
            return report, None
        value, influences = (
            self.score(evaluation.tally.estimated),
            Influences.of(evaluation, self.preset, self.score, world),
        )
        missing = value * self.score.missing_share(evaluation.tally.estimated)
        stderr = influences.stderr(world)
        return FrontierIntegralReport(
            **vars(report), stderr=stderr, missing=missing, excess=value - missing
        ), influences
