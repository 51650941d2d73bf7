"""The share of generated samples that copy the training set, as a metric."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.extractors.tables import feature_for
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.sided import SidedMetric
from torchmetrics_frontier.neighbours.copies import Copies, find_copies
from torchmetrics_frontier.neighbours.report import CopyReport
from torchmetrics_frontier.neighbours.training import TrainingSet


class CopyRate(SidedMetric[Copies]):
    """The share of generated samples that copy a training sample: 0 for none, and 1 for all.

    A fake is suspect if it is much nearer to one real row than to the next few. A model that has not memorized cannot
    tell training rows from held-out ones, so with r training rows for each held-out one, the value is
    (suspects at training rows − r·suspects at held-out rows) / fakes.

    `update(samples, real)` takes a batch of shape (n, ...), where the real ones are held out from training.
    `compute()` returns a scalar, which is NaN if a row is not finite or a set has fewer than 10.

    Args:
        train: The whole training set: `Features`, or any source that `Features.extract` takes. It is extracted once, in
            the first `compute`, and each rank keeps a share. It is no part of the saved state.
        feature: A callable or module that maps a batch to rows, and does not change. A copy is near in these.
            For a table it is by default `TableFeatures(train)`.
        reset_real_features: `False` keeps the held-out rows over `reset()`, until new ones are fed.
        seed: The only source of randomness.
        max_bytes: The most that the fed rows may take on one rank.
        kwargs: The keyword arguments of `torchmetrics.Metric`.

    Raises:
        ValueError: If an option is out of range, the sets differ in width, or a side was never fed.
        TypeError: If an option or a batch has the wrong type.

    Example:
        >>> import torch
        >>> train, held_out, new = torch.randn(3, 1000, 32, generator=torch.Generator().manual_seed(0))
        >>> metric = CopyRate(train)
        >>> metric.update(held_out, real=True)
        >>> metric.update(torch.cat([train[:100] + 0.1 * new[:100], new[100:]]), real=False)
        >>> metric.compute()
        tensor(0.1000, dtype=torch.float64)
    """

    short_name = "copy_rate"
    logged_parts = ("stderr",)
    higher_is_better: bool | None = False

    def __init__(
        self,
        train: Any,
        feature: Feature | None = None,
        *,
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        training_set = TrainingSet(train)
        training_set.source.require_extractors([feature])
        options = {"feature": feature_for([training_set.source], feature), "seed": arguments.seed(seed)}
        super().__init__(options, (training_set, seed), reset_real_features, max_bytes, **kwargs)
        self.training_set = training_set

    def compute(self) -> Tensor:
        """The value for the rows of all ranks, in float64. Every rank must call it."""
        with self._fitted() as (copies, _):
            return as_output(copies.report.value, self.device)

    def report(self) -> CopyReport:
        """The value with its uncertainty and the closest pairs. Every rank must call it. It shares `compute`'s work."""
        with self._fitted() as (copies, _):
            return copies.report

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Copies:
        return find_copies({"train": self.training_set.rows(self.feature, world), **rows}, self.seed, world)

    def _unscored(self, notes: list[str]) -> Copies:
        return Copies(notes)
