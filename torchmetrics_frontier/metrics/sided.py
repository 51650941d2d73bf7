"""What the metrics that are fed real and generated samples share."""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.exceptions import Outcome
from torchmetrics_frontier.data.conditions import extract_conditions, with_conditions
from torchmetrics_frontier.data.extracted import Extracted
from torchmetrics_frontier.data.groups import with_groups
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.layout import Layout, common_layout
from torchmetrics_frontier.data.sample_sets import SIDES
from torchmetrics_frontier.metrics.base import RowMetric


class SidedMetric[Fit: Outcome](RowMetric[Fit]):
    """Stores both sides."""

    streams = SIDES
    takes_conditions: ClassVar[bool] = False
    reset_real_features: bool
    condition_feature: Feature | None

    def __init__(
        self, options: Mapping[str, Any], recipe: Hashable, reset_real_features: bool, max_bytes: int, **kwargs: Any
    ) -> None:
        kept = () if arguments.flag("reset_real_features", reset_real_features) else ("real",)
        options = {**options, "reset_real_features": reset_real_features, "max_bytes": max_bytes}
        super().__init__(options, recipe, kept, **kwargs)

    def update(self, samples: Any, real: bool, condition: Any = None, group: Any = None) -> None:
        """Store a copy of one batch's features.

        Args:
            samples: Whatever `feature` takes. Without one, a tensor or array of shape (n, ...), or a table.
            real: Whether the batch is real or generated.
            condition: For `FrontierIntegral` and `DivergenceFrontier`, each sample's integer label or vector, or
                whatever `condition_feature` takes. They then compare samples and conditions together.
            group: An integer or a string for each sample, equal for those that belong together, such as the frames of
                a clip or the answers to a prompt. An id on both sides ties rows across them. `CopyRate` ignores them.
        """
        if not isinstance(real, bool):
            raise TypeError(
                f"`real` must be a bool, got {type(real).__name__}. Feed each side on its own: "
                "`update(real_batch, real=True)`, then `update(fake_batch, real=False)`."
            )
        if condition is not None:
            self._require_conditions_allowed()
        elif isinstance(samples, Extracted) and self.takes_conditions:
            condition = samples.condition
        rows = with_groups(extract(samples, self.feature, "samples"), group, "group")
        if condition is not None:
            rows = with_conditions(rows, extract_conditions(condition, self.condition_feature, "condition"))
        self._append({"real" if real else "fake": rows})

    def storage_settings(self) -> tuple[object, ...]:
        # Only some members of a collection keep the conditions that features bring.
        return *super().storage_settings(), any(stream.rows.layout.condition for stream in self.store.streams.values())

    def _require_conditions_allowed(self) -> None:
        if not self.takes_conditions:
            raise ValueError(
                f"{type(self).__name__} takes no `condition`. Only `FrontierIntegral` and `DivergenceFrontier` do. A "
                "`MetricCollection` hands it to all its members, so put those two into one of their own."
            )

    def _check_streams(self, layouts: Mapping[str, Layout], lengths: Mapping[str, int]) -> None:
        if common_layout({f"the {side} side": layouts[side] for side in SIDES if side in layouts}).condition:
            self._require_conditions_allowed()
