"""The callback's working copies of its metrics, and how a batch reaches them."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import HALF_DTYPES
from torchmetrics_frontier.data.conditions import are_labels
from torchmetrics_frontier.data.features import Features
from torchmetrics_frontier.data.frames import rounded
from torchmetrics_frontier.data.inputs import extract
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.thumbnails import Thumbnails
from torchmetrics_frontier.extractors.images import ImageFeatures
from torchmetrics_frontier.gilbo.report import GILBOReport
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.guests import ValueReport
from torchmetrics_frontier.metrics.naming import AnyMetric
from torchmetrics_frontier.metrics.sided import SidedMetric
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.neighbours.prdc import PRDCReport
from torchmetrics_frontier.neighbours.report import CopyReport
from torchmetrics_frontier.neighbours.training import TrainingSet
from torchmetrics_frontier.two_sample.report import Example, TwoSampleReport

Report = TwoSampleReport | CopyReport | PRDCReport | ValueReport | GILBOReport


class Start:
    """The metrics as each epoch finds them. Those in `have_reference` hold real rows, in place of the loader's."""

    def __init__(
        self,
        metrics: Mapping[str, AnyMetric],
        training_sets: Mapping[str, TrainingSet],
        have_reference: set[str],
        keeps_images: bool,
    ) -> None:
        self.metrics, self.have_reference, self.keeps_images = _copies(metrics), have_reference, keeps_images
        self.reference_images = self.new_thumbnails()
        for name, training_set in training_sets.items():
            self.metrics[name].training_set = training_set

    def to(self, device: torch.device) -> None:
        for metric in self.metrics.values():
            metric.to(device)

    @property
    def sided(self) -> dict[str, SidedMetric[Any]]:
        return _sided(self.metrics)

    def new_thumbnails(self) -> Thumbnails:
        return Thumbnails(any(isinstance(metric.feature, ImageFeatures) for metric in self.metrics.values()))

    def add_reference(self, batches: Iterable[tuple[Any, Any, Any]]) -> None:
        """From samples with any conditions and ids."""
        members = Feeder(self.sided.values())
        for batch, condition, ids in batches:
            members.update(batch, True, condition, ids)
            if self.keeps_images:
                self.reference_images.add(batch)
        self.have_reference = set(self.sided)


class LoaderMetrics:
    """Those of one loader."""

    def __init__(self, start: Start) -> None:
        self._start, self.metrics = start, _copies(start.metrics)
        sided = _sided(self.metrics)
        without = [metric for name, metric in sided.items() if name not in start.have_reference]
        self._feeder = Feeder(sided.values(), (sided[name] for name in start.have_reference))
        self._gilbos = [metric for metric in self.metrics.values() if isinstance(metric, GILBO)]
        self._keeps_real = not any(metric.reset_real_features for metric in without)
        self._needs_real = bool(without)
        #: The precision of the generated samples. After an extractor, the rows would no longer show it.
        self._half: torch.dtype | None = None
        #: Whether a loader's batch can be a dict, which only an extractor reads.
        self.takes_dicts = all(metric.feature is not None for metric in without)
        self._real_images, self._fake_images = start.new_thumbnails(), start.new_thumbnails()

    def update_real(self, samples: Any, condition: Any, ids: Any) -> None:
        if self._needs_real:
            if self._half and isinstance(samples, Tensor) and samples.dtype in (torch.float32, torch.float64):
                samples = rounded(samples, self._half)
            self._feeder.update(samples, True, condition, ids)
            if self._start.keeps_images:
                self._real_images.add(samples)

    def update_fake(self, generated: Any, condition: Any, ids: Any) -> None:
        if self._gilbos:
            if not (isinstance(generated, tuple) and len(generated) == 2):
                raise TypeError(f"For GILBO, `sample` must return (samples, latents), got {type(generated).__name__}.")
            for metric in self._gilbos:
                metric.update(*generated)
            generated = generated[0]
        if isinstance(generated, Tensor) and generated.dtype in HALF_DTYPES:
            self._half = generated.dtype
        self._feeder.update(generated, False, condition, ids)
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
        name = next((name for name, metric in self.metrics.items() if isinstance(metric, TwoSampleMetric)), "")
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
        # Deferred samples come too late for the first validation's real ones, and later ones must compare with that.
        self._half = None
        self._needs_real, self._fake_images = not self._keeps_real, self._start.new_thumbnails()
        if self._needs_real:
            self._real_images = self._start.new_thumbnails()


def _sided(metrics: Mapping[str, AnyMetric]) -> dict[str, SidedMetric[Any]]:
    return {name: metric for name, metric in metrics.items() if isinstance(metric, SidedMetric)}


def _copies(metrics: Mapping[str, AnyMetric]) -> dict[str, AnyMetric]:
    """They share the users' modules with the originals."""
    shared = [item for m in metrics.values() for item in (m.process_group, *m.borrowed())]
    return {name: copy.deepcopy(metric, {id(item): item for item in shared}) for name, metric in metrics.items()}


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
        # Integers that are not one for each sample, on either side, are something else than labels.
        self._has_labels &= are_labels(condition) and len(condition) == len(rows)
        is_used = metric.condition_feature is not None or self._has_labels
        if is_used and metric in self._with_reference and not metric.store.streams["real"].rows.layout.condition:
            raise ValueError(
                "The generated samples have conditions, but the reference has none to compare them with. Pass a loader "
                "or `Dataset` with fields as `reference`, or `Features` with conditions. Or hide labels in a dict, "
                'as in `condition=lambda batch: {"label": batch[1]}`.'
            )
        return is_used
