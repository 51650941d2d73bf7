"""Precision, recall, density and coverage, as a metric."""

from collections.abc import Mapping
from typing import Any, cast

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.sided import SidedMetric
from torchmetrics_frontier.neighbours.prdc import MOST_NEIGHBOURS, PARTS, Overlap, PRDCReport, Summary, find_overlap


class PRDC(SidedMetric[Overlap]):
    """The precision and recall that papers on images report, with their sturdier relatives, density and coverage.

    A row's ball reaches to its k-th nearest row of the same side. Precision is the share of fakes in a real ball, and
    recall the share of real rows in a fake ball. Density counts the real balls around a fake, over k, and coverage is
    the share of the real balls that hold a fake. A perfect model has a density of 1 and a coverage of about 0.97, but
    its precision and recall depend on the data.

    `update(samples, real)` takes a batch of shape (n, ...). `compute()` returns a dict of the four, which are NaN if a
    row is not finite or a side has fewer than 10.

    Args:
        feature: A callable or module that maps a batch to rows. With `None` the samples are the features.
        num_neighbours: k, from 1 to 100.
        summary: One of the four names, to compute that alone as a scalar, as `self.log` needs it.
        reset_real_features: `False` keeps the real rows over `reset()`, until new ones are fed.
        max_bytes: The most that the stored rows may take on one rank.
        kwargs: The keyword arguments of `torchmetrics.Metric`.

    Raises:
        ValueError: If an option is out of range, the sides differ in width, or one was never fed.
        TypeError: If an option or a batch has the wrong type.

    References:
        Kynkäänniemi et al., Improved Precision and Recall Metric for Assessing Generative Models, NeurIPS 2019.
        Naeem et al., Reliable Fidelity and Diversity Metrics for Generative Models, ICML 2020.

    Example:
        >>> import torch
        >>> metric = PRDC()
        >>> metric.update(torch.arange(100.0), real=True)
        >>> metric.update(torch.arange(50.0), real=False)
        >>> values = metric.compute()
        >>> float(values["precision"]), float(values["recall"])
        (1.0, 0.54)
    """

    logged_parts = PARTS
    higher_is_better: bool | None = True
    num_neighbours: int
    summary: Summary | None
    seed = 0  # nothing is drawn

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        num_neighbours: int = 5,
        summary: Summary | None = None,
        reset_real_features: bool = True,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        count = arguments.integer("num_neighbours", num_neighbours, 1, MOST_NEIGHBOURS)
        arguments.choice("summary", summary, (*PARTS, None))
        options = {"feature": feature, "num_neighbours": count, "summary": summary}
        super().__init__(options, ("prdc", count, summary), reset_real_features, max_bytes, **kwargs)

    def compute(self) -> dict[str, Tensor] | Tensor:
        """The four values for the rows of all ranks, in float64. Every rank must call it."""
        with self._fitted() as (overlap, _):
            return cast("dict[str, Tensor] | Tensor", as_output(overlap.report.value, self.device))

    def report(self) -> PRDCReport:
        """The four values as floats, with the numbers of rows. Every rank must call it. It shares `compute`'s work."""
        with self._fitted() as (overlap, _):
            return overlap.report

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Overlap:
        return find_overlap(rows, self.num_neighbours, self.summary, world)

    def _unscored(self, notes: list[str]) -> Overlap:
        return Overlap(notes, PRDCReport(summary=self.summary))
