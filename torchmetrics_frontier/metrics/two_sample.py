"""What the metrics that compare generated with real samples share."""

from collections.abc import Mapping
from typing import Any, cast

from torch import Tensor
lazy from matplotlib.axes import Axes

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.metrics.sided import SidedMetric
from torchmetrics_frontier.two_sample.evaluation import Evaluation
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.report import TwoSampleReport
lazy from torchmetrics_frontier.plotting.canvas import Plot
lazy from torchmetrics_frontier.plotting.values import plot_curves


class TwoSampleMetric[Result, Report: TwoSampleReport](SidedMetric[Evaluation]):
    """Hands both sides to a `Measure`."""

    def __init__(
        self,
        measure: Measure,
        extractors: Mapping[str, Feature | None],
        reset_real_features: bool,
        max_bytes: int,
        **kwargs: Any,
    ) -> None:
        options = {**extractors, **vars(measure.score), **vars(measure.preset)}
        super().__init__(options, measure.preset, reset_real_features, max_bytes, **kwargs)
        self.measure = measure

    def compute(self) -> Result:
        """The value for the rows of all ranks, in float64. Every rank must call it."""
        with self._fitted() as (evaluation, _):
            return cast(Result, as_output(self.measure.estimate(evaluation), self.device))

    def report(self) -> Report:
        """The value with its uncertainty and its worst cells. Every rank must call it.

        It shares `compute`'s fit. A learned frontier integral is then fitted with other seeds too, for its error.
        """
        with self._fitted("report") as (evaluation, world):
            return cast(Report, self.measure.report(evaluation, world))

    def scores(self) -> tuple[Tensor, Tensor]:
        """The estimate of ln p/q without blur for each of this rank's real and fake rows, in the order fed.

        It is high where the model lacks mass and low where it has too much, and NaN if the rows cannot be scored.
        Every rank must call it. It shares `compute`'s fit.
        """
        with self._fitted() as (evaluation, _):
            scores = evaluation.scores()
            return as_output(scores["real"], self.device), as_output(scores["fake"], self.device)

    def plot_curve(self, val: Any = None, ax: Axes | None = None, *, coarse: bool = False) -> Plot:
        """Plot the curves of one or several reports, by default the current one, also if the value is a scalar.

        With `coarse`, it draws those on the k-means cells, which see only where the rows lie at large.
        """
        return plot_curves(self.report() if val is None else val, ax, coarse=coarse)

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Evaluation:
        # Conditions can also come from a checkpoint, or from another member of a collection.
        if not self.takes_conditions and any(world.gather(lambda: any(p.layout.condition for p in rows.values()))):
            self._require_conditions_allowed()
        return self.measure.evaluate(rows, world)

    def _unscored(self, notes: list[str]) -> Evaluation:
        return Evaluation(notes)
