"""The callback's working copies of its metrics."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from torchmetrics import MetricCollection

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.callbacks.thumbnails import Thumbnails
from torchmetrics_frontier.comparison.report import Example, TwoSampleReport
from torchmetrics_frontier.extractors.images import ImageFeatures
from torchmetrics_frontier.information.report import GILBOReport
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.naming import AnyMetric
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric

Report = TwoSampleReport | GILBOReport


class Start:
    """The metrics as each epoch finds them. Those in `have_reference` hold real rows, in place of the loader's."""

    def __init__(self, metrics: Mapping[str, AnyMetric], have_reference: set[str], keeps_images: bool) -> None:
        self.metrics, self.have_reference, self.keeps_images = _copies(metrics), have_reference, keeps_images
        self.reference_images = self.new_thumbnails()

    @property
    def two_sample(self) -> dict[str, TwoSampleMetric[Any, Any]]:
        return {name: metric for name, metric in self.metrics.items() if isinstance(metric, TwoSampleMetric)}

    def new_thumbnails(self) -> Thumbnails:
        return Thumbnails(any(isinstance(metric.feature, ImageFeatures) for metric in self.metrics.values()))

    def add_reference(self, batches: Iterable[Any]) -> None:
        members = _collection(self.two_sample.values())
        for batch in batches:
            members.update(batch, real=True)
            if self.keeps_images:
                self.reference_images.add(batch)
        self.have_reference = set(self.two_sample)


class Evaluation:
    """Those of one loader. Members with one extractor share its pass and its rows."""

    def __init__(self, start: Start) -> None:
        self._start, self.metrics = start, _copies(start.metrics)
        without = [self.metrics[name] for name in start.two_sample if name not in start.have_reference]
        self._fed_by_loader = _collection(without)
        self._with_reference = _collection(self.metrics[name] for name in sorted(start.have_reference))
        self._gilbos = [metric for metric in self.metrics.values() if isinstance(metric, GILBO)]
        self._keeps_real = not any(metric.reset_real_features for metric in without)
        self._needs_real = bool(without)
        self._real_images, self._fake_images = start.new_thumbnails(), start.new_thumbnails()

    def update_real(self, samples: Any) -> None:
        if self._needs_real:
            self._fed_by_loader.update(samples, real=True)
            if self._start.keeps_images:
                self._real_images.add(samples)

    def update_fake(self, generated: Any) -> None:
        if self._gilbos:
            if not (isinstance(generated, tuple) and len(generated) == 2):
                raise TypeError(f"For GILBO, `sample` must return (samples, latents), got {type(generated).__name__}.")
            for metric in self._gilbos:
                metric.update(*generated)
            generated = generated[0]
        for collection in (self._fed_by_loader, self._with_reference):
            collection.update(generated, real=False)
        if self._start.keeps_images:
            self._fake_images.add(generated)

    def reports(self, counts_own_rows: bool) -> dict[str, Report]:
        """Every rank must call it."""
        if not counts_own_rows:
            for name, metric in self.metrics.items():
                metric.store = self._start.metrics[name].store
        return {name: metric.report() for name, metric in self.metrics.items()}

    def extreme_images(self, reports: Mapping[str, Report]) -> dict[str, list[list[Any]]]:
        """The first two-sample metric's least realistic and least covered images. Every rank must call it."""
        name = next(iter(self._start.two_sample), "")
        if not isinstance(report := reports.get(name), TwoSampleReport):
            return {}
        real_images = self._start.reference_images if name in self._start.have_reference else self._real_images
        kinds = (report.least_realistic, self._fake_images), (report.least_covered, real_images)
        world = self.metrics[name].connect(CPU)

        def own(examples: tuple[Example, ...], images: Thumbnails) -> dict[int, Any]:
            return {position: images.at(position) for rank, position in examples if rank == world.rank}

        by_rank = world.gather(lambda: [own(*kind) for kind in kinds])
        found = [[by_rank[rank][i][position] for rank, position in examples] for i, (examples, _) in enumerate(kinds)]
        return {name: [[image for image in images if image is not None] for images in found]}

    def reset(self) -> None:
        for name, metric in self.metrics.items():
            metric.reset()
            if name in self._start.have_reference:
                metric.store = self._start.metrics[name].store
        self._needs_real, self._fake_images = not self._keeps_real, self._start.new_thumbnails()
        if self._needs_real:
            self._real_images = self._start.new_thumbnails()


def _collection(metrics: Iterable[AnyMetric]) -> MetricCollection:
    return MetricCollection({f"member{index}": metric for index, metric in enumerate(metrics)})


def _copies(metrics: Mapping[str, AnyMetric]) -> dict[str, AnyMetric]:
    """They share the users' modules with the originals."""
    shared = [item for m in metrics.values() for item in (m.feature, m.process_group, getattr(m, "generator", None))]
    return {name: copy.deepcopy(metric, {id(item): item for item in shared}) for name, metric in metrics.items()}
