"""The metrics that users pass as one, as a sequence or as a dict, by their names."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torchmetrics import Metric, MetricCollection

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.metrics.divergence_frontier import DivergenceFrontier
from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.guests import FrechetDistance, KernelDistance, UsersMetric
from torchmetrics_frontier.metrics.mauve import MAUVE
from torchmetrics_frontier.metrics.prd import PRD
from torchmetrics_frontier.metrics.prdc import PRDC
from torchmetrics_frontier.metrics.sided import SidedMetric

AnyMetric = SidedMetric[Any] | GILBO
Metrics = Metric | str | Sequence[Metric | str] | Mapping[str, Metric | str]
#: Each takes `feature`, `reset_real_features` and `seed`.
BY_NAME: dict[str, Callable[..., SidedMetric[Any]]] = {
    "fi": FrontierIntegral,
    "frontier": partial(DivergenceFrontier, summary="midpoint"),
    "mauve": MAUVE,
    "prd": PRD,
    "fd": FrechetDistance,
    "kid": KernelDistance,
    "prdc": lambda seed=0, **options: PRDC(**options),
}


def listed(metrics: Any) -> list[Any]:
    if isinstance(metrics, Mapping | MetricCollection):
        return list(metrics.values())
    return list(metrics) if isinstance(metrics, Sequence) and not isinstance(metrics, str) else [metrics]


def is_ours(metric: Any) -> bool:
    return isinstance(metric, SidedMetric | GILBO)


def by_name(metrics: Any, feature: Feature | None = None, reset_real_features: bool = True) -> dict[str, AnyMetric]:
    """`feature` and `reset_real_features` are for those that are only named, and for those of other packages."""

    def made(metric: Any) -> AnyMetric:
        if isinstance(metric, SidedMetric | GILBO):
            return metric
        if isinstance(metric, Metric):
            return UsersMetric(metric, feature, reset_real_features)
        arguments.choice("metrics", metric, BY_NAME, "a metric")
        return BY_NAME[metric](feature=feature, reset_real_features=reset_real_features)

    if not (all_made := [made(metric) for metric in listed(metrics)]):
        raise TypeError("`metrics` must hold at least one metric.")
    is_named = isinstance(metrics, Mapping | MetricCollection)
    names = list(metrics.keys()) if is_named else [m.short_name or type(m).__name__.lower() for m in all_made]
    if len(set(names)) < len(names):
        raise ValueError("`metrics` holds two of one class. Pass a dict, to give each a name.")
    return dict(zip(names, all_made, strict=True))
