"""What the metrics that compare generated with real samples share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from torchmetrics_frontier import arguments
from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.functional.inputs import Feature, extract
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.metrics.base import RowMetric
from torchmetrics_frontier.quantization.pipeline import Quantized, quantize
from torchmetrics_frontier.quantization.recipe import Recipe
from torchmetrics_frontier.quantization.report import Curve, TwoSampleReport, describe
from torchmetrics_frontier.rows import Rows, layout

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from torchmetrics_frontier.plotting import Plot


class TwoSampleMetric(RowMetric[Quantized]):
    """Quantizes both sides by a recipe, and applies a score to the counts."""

    streams = ("real", "fake")

    def __init__(
        self,
        feature: Feature | None,
        recipe: Recipe,
        score: Callable[[Sequence[Counts]], Any],
        reset_real_features: bool,
        max_bytes: int,
        **kwargs: Any,
    ) -> None:
        kept = () if arguments.flag("reset_real_features", reset_real_features) else ("real",)
        super().__init__(feature, recipe.seed, max_bytes, kept, **kwargs)
        self._quantization = recipe
        self._score = score

    @property
    def reset_real_features(self) -> bool:
        return not self._kept

    def update(self, samples: Any, real: bool) -> None:
        """Store a copy of one batch's features.

        Args:
            samples: Whatever `feature` takes. Without one, a tensor or array of shape (n, ...).
            real: Whether the batch is real or generated.
        """
        if not isinstance(real, bool):
            raise TypeError(
                f"`real` must be a bool, got {type(real).__name__}. Feed each side on its own: "
                "`update(real_batch, real=True)`, then `update(fake_batch, real=False)`."
            )
        self._append({"real" if real else "fake": extract(samples, self.feature, "samples")})

    def compute(self) -> Any:
        """The value for the rows of all ranks, in float64. Every rank must call it."""
        with self._fitted() as (quantized, _):
            return as_output(self._score(quantized.runs), self.device)

    def report(self) -> TwoSampleReport:
        """The value with its uncertainty and its worst cells. Every rank must call it. It shares `compute`'s fit."""
        with self._fitted() as (quantized, world):
            return self._report(quantized, world)

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "Plot":
        """Plot one or several results of `compute` or `report`, by default the current one.

        A sequence of scalars is drawn over time, with an error band if they are reports with a standard error.
        Curves share one axis. A dict gives its keys as labels.
        """
        from torchmetrics_frontier import plotting

        return plotting.plot_results(
            self.report() if val is None else val, type(self).__name__, self.higher_is_better, ax
        )

    def plot_curve(self, val: Any = None, ax: "Axes | None" = None) -> "Plot":
        """Plot the curves of one or several reports, by default the current one, also if the value is a scalar."""
        from torchmetrics_frontier import plotting

        return plotting.plot_curves(self.report() if val is None else val, ax)

    def _report(self, quantized: Quantized, world: World) -> TwoSampleReport:
        return describe(type(self).__name__, quantized, self._score, self._curve(quantized.runs), self.seed, world)

    @abstractmethod
    def _curve(self, runs: Sequence[Counts]) -> Curve: ...

    @property
    def _recipe(self) -> Recipe:
        return self._quantization

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Quantized:
        return quantize(rows["real"], rows["fake"], self._quantization, world)

    def _unscored(self, notes: list[str]) -> Quantized:
        return Quantized(notes)

    def _check_streams(self, firsts: Mapping[str, Tensor], lengths: Mapping[str, int]) -> None:
        if len(set(map(layout, firsts.values()))) > 1:
            real, fake = layout(firsts["real"]), layout(firsts["fake"])
            raise ValueError(f"Both sides must be alike, but the real side has {real} and the fake side has {fake}.")
