"""What the metrics that compare generated with real samples share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.comparison.evaluation import SIDES, Evaluation
from torchmetrics_frontier.comparison.path import Measure
from torchmetrics_frontier.comparison.report import TwoSampleReport
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.layout import Layout, common_layout
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.metrics.base import RowMetric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from torchmetrics_frontier.plotting import Plot

Result = TypeVar("Result")
Report = TypeVar("Report", bound=TwoSampleReport)


class TwoSampleMetric(RowMetric[Evaluation], Generic[Result, Report]):
    """Stores both sides, and hands them to a `Measure`."""

    streams = SIDES
    reset_real_features: bool

    def __init__(
        self, measure: Measure, feature: Feature | None, reset_real_features: bool, max_bytes: int, **kwargs: Any
    ) -> None:
        kept = () if arguments.flag("reset_real_features", reset_real_features) else ("real",)
        options = {"feature": feature, **vars(measure.score), **vars(measure.preset)}
        options |= {"reset_real_features": reset_real_features, "max_bytes": max_bytes}
        super().__init__(options, measure.preset, kept, **kwargs)
        self.measure = measure

    def update(self, samples: Any, real: bool) -> None:
        """Store a copy of one batch's features.

        Args:
            samples: Whatever `feature` takes. Without one, a tensor or array of shape (n, ...), or a table.
            real: Whether the batch is real or generated.
        """
        if not isinstance(real, bool):
            raise TypeError(
                f"`real` must be a bool, got {type(real).__name__}. Feed each side on its own: "
                "`update(real_batch, real=True)`, then `update(fake_batch, real=False)`."
            )
        self._append({"real" if real else "fake": extract(samples, self.feature, "samples")})

    def compute(self) -> Result:
        """The value for the rows of all ranks, in float64. Every rank must call it."""
        with self._fitted() as (evaluation, _):
            return cast(Result, as_output(self.measure.estimate(evaluation), self.device))

    def report(self) -> Report:
        """The value with its uncertainty and its worst cells. Every rank must call it. It shares `compute`'s fit."""
        with self._fitted() as (evaluation, world):
            return cast(Report, self.measure.report(evaluation, world))

    def scores(self) -> tuple[Tensor, Tensor]:
        """The estimate of ln p/q for each of this rank's real and fake rows, in the order fed.

        It is high where the model lacks mass and low where it has too much, and NaN if the rows cannot be scored.
        Every rank must call it. It shares `compute`'s fit.
        """
        with self._fitted() as (evaluation, _):
            scores = evaluation.scores()
            return as_output(scores["real"], self.device), as_output(scores["fake"], self.device)

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "Plot":
        """Plot one or several results of `compute` or `report`, by default the current one.

        A sequence of scalars is drawn over time, with an error band if they are reports with a standard error.
        Curves share one axis. A dict gives its keys as labels.
        """
        from torchmetrics_frontier import plotting

        return plotting.plot_results(
            self.report() if val is None else val, type(self).__name__, self.higher_is_better, ax
        )

    def plot_curve(self, val: Any = None, ax: "Axes | None" = None, *, coarse: bool = False) -> "Plot":
        """Plot the curves of one or several reports, by default the current one, also if the value is a scalar.

        With `coarse`, it draws those on the k-means cells, which still move while a model is far from the data.
        """
        from torchmetrics_frontier import plotting

        return plotting.plot_curves(self.report() if val is None else val, ax, coarse=coarse)

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Evaluation:
        return self.measure.evaluate(rows, world)

    def _unscored(self, notes: list[str]) -> Evaluation:
        return Evaluation(notes)

    def _check_streams(self, layouts: Mapping[str, Layout], lengths: Mapping[str, int]) -> None:
        common_layout({f"the {side} side": layouts[side] for side in SIDES if side in layouts})
