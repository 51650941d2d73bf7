"""Feeds one batch to several metrics."""

from collections.abc import Hashable, Iterable
from typing import Any

from torchmetrics_frontier.data.conditions import are_labels
from torchmetrics_frontier.data.features import Features
from torchmetrics_frontier.data.inputs import extract
from torchmetrics_frontier.metrics.sided import SidedMetric


class Feeder:
    """Each extractor runs once, and metrics that hold the same rows share them, and so their fit.

    Of the `metrics`, those in `with_reference` hold real rows that the others do not get.
    """

    def __init__(self, metrics: Iterable[SidedMetric[Any]], with_reference: Iterable[SidedMetric[Any]] = ()) -> None:
        self._metrics, self._with_reference = list(metrics), set(with_reference)
        self._first_versions = {metric: metric.store.version for metric in self._metrics}

    def update(self, samples: Any, real: bool, condition: Any = None) -> None:
        metrics = [metric for metric in self._metrics if not (real and metric in self._with_reference)]
        extractors = {id(metric.feature): metric.feature for metric in metrics}
        rows = {key: extract(samples, feature, "samples") for key, feature in extractors.items()}
        leaders: dict[Hashable, SidedMetric[Any]] = {}
        for metric in metrics:
            own = rows[id(metric.feature)]
            given = None if own.layout.is_labels or not self._can_use(metric, condition) else condition
            kind = (
                metric.storage_settings(),
                metric in self._with_reference,
                self._first_versions[metric],
                given is None,
            )
            if (leader := leaders.setdefault(kind, metric)) is metric:
                metric.update(Features.from_rows(own), real, given)
            else:
                metric.store = leader.store

    def _can_use(self, metric: SidedMetric[Any], condition: Any) -> bool:
        if condition is None or not metric.takes_conditions:
            return False
        # A reference that came without conditions can only be compared without them.
        reference = metric.store.streams["real"].rows
        if metric in self._with_reference and not reference.layout.condition:
            return False
        return metric.condition_feature is not None or are_labels(condition)
