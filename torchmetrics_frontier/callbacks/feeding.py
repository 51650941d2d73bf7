"""Feeds one batch to several metrics."""

from collections.abc import Hashable, Iterable
from typing import Any

from torchmetrics_frontier.data.conditions import are_labels
from torchmetrics_frontier.data.features import Features
from torchmetrics_frontier.data.inputs import extract
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.metrics.sided import SidedMetric


class Feeder:
    """Each extractor runs once, and metrics that hold the same rows share them, and so their fit.

    Of the `metrics`, those in `with_reference` hold real rows that the others do not get.
    """

    def __init__(self, metrics: Iterable[SidedMetric[Any]], with_reference: Iterable[SidedMetric[Any]] = ()) -> None:
        self._metrics, self._with_reference = list(metrics), set(with_reference)
        self._has_labels = True
        self._first_versions = {metric: metric.store.version for metric in self._metrics}

    def update(self, samples: Any, real: bool, condition: Any, ids: Any) -> None:
        metrics = [metric for metric in self._metrics if not (real and metric in self._with_reference)]
        extractors = {id(metric.feature): metric.feature for metric in metrics}
        rows = {key: extract(samples, feature, "samples") for key, feature in extractors.items()}
        leaders: dict[Hashable, SidedMetric[Any]] = {}
        for metric in metrics:
            own = rows[id(metric.feature)]
            given = condition if self._can_use(metric, own, condition) else None
            kind = (
                metric.storage_settings(),
                metric in self._with_reference,
                self._first_versions[metric],
                given is None,
            )
            if (leader := leaders.setdefault(kind, metric)) is metric:
                metric.update(Features.from_rows(own), real, given, ids)
            else:
                metric.store = leader.store

    def _can_use(self, metric: SidedMetric[Any], rows: Rows, condition: Any) -> bool:
        if condition is None or not metric.takes_conditions or rows.layout.is_labels:
            return False
        # A reference that came without conditions can only be compared without them.
        reference = metric.store.streams["real"].rows
        if metric in self._with_reference and not reference.layout.condition:
            return False
        if metric.condition_feature is not None:
            return True
        # Integers that are not one for each sample, on either side, are something else than labels.
        self._has_labels &= are_labels(condition) and len(condition) == len(rows)
        return self._has_labels
