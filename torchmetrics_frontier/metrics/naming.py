"""Names the metrics that users pass as one, as a sequence or as a dict."""

from collections.abc import Mapping, Sequence
from typing import Any

from torchmetrics import MetricCollection

from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric

AnyMetric = TwoSampleMetric[Any, Any] | CopyRate | GILBO


def by_name(metrics: Any) -> dict[str, AnyMetric]:
    is_named = isinstance(metrics, Mapping | MetricCollection)
    listed = list(metrics.values()) if is_named else list(metrics) if isinstance(metrics, Sequence) else [metrics]
    if not listed or not all(isinstance(metric, TwoSampleMetric | CopyRate | GILBO) for metric in listed):
        raise TypeError(f"`metrics` must hold metrics of torchmetrics_frontier, got {metrics!r}.")
    names = (
        list(metrics.keys()) if is_named else [metric.short_name or type(metric).__name__.lower() for metric in listed]
    )
    if len(set(names)) < len(names):
        raise ValueError("`metrics` holds two of one class. Pass a dict, to give each a name.")
    return dict(zip(names, listed, strict=True))
