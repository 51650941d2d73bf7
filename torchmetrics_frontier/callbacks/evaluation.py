"""The metrics of one loader."""

import copy
from collections.abc import Mapping
from typing import Any

from torchmetrics import MetricCollection

from torchmetrics_frontier.comparison.report import TwoSampleReport
from torchmetrics_frontier.information.report import GILBOReport
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.naming import AnyMetric
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric

Report = TwoSampleReport | GILBOReport


class Evaluation:
    """Works on copies of the `originals`. Members with one extractor share its pass and its rows.

    Those named in `have_reference` came with real rows, which they keep in place of the loader's.
    """

    def __init__(self, originals: Mapping[str, AnyMetric], have_reference: set[str]) -> None:
        self._originals, self._have_reference = originals, have_reference
        self.metrics = {name: _copy_sharing_modules(metric) for name, metric in originals.items()}
        two_sample = {name: metric for name, metric in self.metrics.items() if isinstance(metric, TwoSampleMetric)}
        without = [metric for name, metric in two_sample.items() if name not in have_reference]
        self._fed_by_loader = _collection(without)
        self._with_reference = _collection([two_sample[name] for name in two_sample if name in have_reference])
        self._gilbos = [metric for metric in self.metrics.values() if isinstance(metric, GILBO)]
        self._keeps_real = not any(metric.reset_real_features for metric in without)
        self._needs_real = True

    def update_real(self, samples: Any) -> None:
        if self._needs_real:
            self._fed_by_loader.update(samples, real=True)

    def update_fake(self, generated: Any) -> None:
        if self._gilbos:
            if not (isinstance(generated, tuple) and len(generated) == 2):
                raise TypeError(f"For GILBO, `sample` must return (samples, latents), got {type(generated).__name__}.")
            for metric in self._gilbos:
                metric.update(*generated)
            generated = generated[0]
        for collection in (self._fed_by_loader, self._with_reference):
            collection.update(generated, real=False)

    def finish(self, counts_own_rows: bool) -> dict[str, Report]:
        """Every rank must call it."""
        for name, metric in self.metrics.items():
            if not counts_own_rows:
                metric.store = self._originals[name].store
        reports = {name: metric.report() for name, metric in self.metrics.items()}
        for name, metric in self.metrics.items():
            metric.reset()
            if name in self._have_reference:
                metric.store = self._originals[name].store
        self._needs_real = not self._keeps_real
        return reports


def _collection(metrics: list[TwoSampleMetric[Any, Any]]) -> MetricCollection:
    return MetricCollection({f"member{index}": metric for index, metric in enumerate(metrics)})


def _copy_sharing_modules(metric: AnyMetric) -> AnyMetric:
    shared = [metric.feature, metric.process_group, getattr(metric, "generator", None)]
    return copy.deepcopy(metric, {id(item): item for item in shared})
