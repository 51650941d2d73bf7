"""Adds the metrics to a Lightning run without an edit to the model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch
from torchmetrics import MetricCollection

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.comparison.report import TwoSampleReport
from torchmetrics_frontier.data.inputs import Feature, count_samples
from torchmetrics_frontier.information.report import GILBOReport
from torchmetrics_frontier.metrics.divergence_frontier import DivergenceFrontier
from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric

if TYPE_CHECKING or find_spec("lightning") is None:
    _Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class _Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Each of Lightning's two namespaces accepts only its own callbacks."""


AnyMetric = TwoSampleMetric[Any, Any] | GILBO
Report = TwoSampleReport | GILBOReport
_SHORT_NAMES: dict[type, str] = {FrontierIntegral: "fi", DivergenceFrontier: "frontier"}
_LOGGED_PARTS = {"FrontierIntegral": ("stderr", "missing", "excess", "coarse"), "DivergenceFrontier": ("coarse",)}


class _Evaluation:
    """One loader's own copies of the metrics. Members with one extractor share its pass and its rows."""

    def __init__(self, metrics: Mapping[str, AnyMetric]) -> None:
        self.metrics = {name: _copy_sharing_modules(metric) for name, metric in metrics.items()}
        two_sample = [metric for metric in self.metrics.values() if isinstance(metric, TwoSampleMetric)]
        self.two_sample = MetricCollection({f"member{index}": metric for index, metric in enumerate(two_sample)})
        self.gilbos = [metric for metric in self.metrics.values() if isinstance(metric, GILBO)]
        self.keeps_real = not any(metric.reset_real_features for metric in two_sample)
        self.needs_real = True

    def update(self, real: Any, generated: Any) -> None:
        if self.gilbos:
            if not (isinstance(generated, tuple) and len(generated) == 2):
                raise TypeError(f"For GILBO, `sample` must return (samples, latents), got {type(generated).__name__}.")
            for metric in self.gilbos:
                metric.update(*generated)
            generated = generated[0]
        if self.needs_real:
            self.two_sample.update(real, real=True)
        self.two_sample.update(generated, real=False)

    def finish(self) -> dict[str, Report]:
        reports = {name: metric.report() for name, metric in self.metrics.items()}
        for metric in self.metrics.values():
            metric.reset()
        self.needs_real = not self.keeps_real
        return reports


class FrontierCallback(_Callback):
    """Generates one sample for each real one in validation and testing, and logs the metrics and their figures.

    Scalars are logged as `val/<name>` and `test/<name>`, followed by `/dataloader_<i>` if there are several
    loaders. The sanity check runs the sampling and the extractor, and logs nothing.

    Args:
        sample: `sample(module, n)` returns `n` generated samples, or `(samples, latents)` if a metric is `GILBO`.
            It may draw from the global random generators. They are seeded by rank and batch, so each epoch gets the
            same latents, and are put back afterwards.
        metrics: A metric, a sequence of them, or a dict by name. By default one `FrontierIntegral`, named "fi".
        feature: The default metric's extractor.
        reset_real_features: The default metric's policy. If all metrics keep their real rows, they are extracted
            only once in each call of the trainer.
        real: A key, an index or a function that finds the real samples in a batch. By default they are the first
            item of a tuple, or else the whole batch.
        condition: A function of the batch whose result is passed to `sample` in place of `n`, such as class labels.
        figures: Whether to send figures to the loggers. By default, if matplotlib is installed.
        seed: Chooses the latents.

    Attributes:
        reports: The latest report of each metric, by its logged name.
    """

    def __init__(
        self,
        sample: Callable[[Any, Any], Any],
        metrics: AnyMetric | Sequence[AnyMetric] | Mapping[str, AnyMetric] | None = None,
        *,
        feature: Feature | None = None,
        reset_real_features: bool = True,
        real: str | int | Callable[[Any], Any] | None = None,
        condition: Callable[[Any], Any] | None = None,
        figures: bool | None = None,
        seed: int = 0,
    ) -> None:
        if not callable(sample):
            raise TypeError(f"`sample` must be a function of the module and a count, got {sample!r}.")
        if metrics is None:
            metrics = FrontierIntegral(feature, reset_real_features=reset_real_features)
        elif feature is not None or not reset_real_features:
            raise ValueError("`feature` and `reset_real_features` are for the default metric. Give them to `metrics`.")
        arguments.optional_callable("condition", condition)
        self.sample, self.real, self.condition, self.seed = sample, real, condition, arguments.seed(seed)
        self.metrics = _by_name(metrics)
        self.figures = find_spec("matplotlib") is not None if figures is None else arguments.flag("figures", figures)
        if self.figures:
            from torchmetrics_frontier import plotting  # noqa: F401  (fail now, not after the first epoch)
        self.reports: dict[str, Report] = {}
        self._evaluations: dict[int, _Evaluation] = {}
        self._history: dict[str, dict[int, Report]] = {}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # Another call of the trainer may bring other data, so no kept rows carry over.
        self._evaluations, self._history = {}, {}

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._evaluations = {}

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        real = self._find_real(batch)
        request = count_samples(real) if self.condition is None else self.condition(batch)
        stream = self.seed, trainer.global_rank, dataloader_idx, batch_idx
        with seeded(pl_module.device, *stream), trainer.precision_plugin.forward_context():
            generated = self.sample(pl_module, request)
        self._evaluation(dataloader_idx, pl_module).update(real, generated)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._evaluations = {}
        else:
            self._finish(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(trainer, pl_module, "test")

    def _evaluation(self, loader: int, pl_module: Any) -> _Evaluation:
        if loader not in self._evaluations:
            self._evaluations[loader] = _Evaluation({n: m.to(pl_module.device) for n, m in self.metrics.items()})
        return self._evaluations[loader]

    def _find_real(self, batch: Any) -> Any:
        if self.real is not None:
            return self.real(batch) if callable(self.real) else batch[self.real]
        is_tuple = isinstance(batch, tuple | list) and not all(isinstance(item, str) for item in batch)
        return batch[0] if is_tuple else batch

    def _finish(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # A rank may have had no batch of some loader, but must still take part.
        highest = torch.tensor(max(self._evaluations, default=0), device=pl_module.device)
        num_loaders = 1 + int(trainer.strategy.reduce(highest, reduce_op="max"))
        for loader in range(num_loaders):
            suffix = f"/dataloader_{loader}" if num_loaders > 1 else ""
            for name, report in self._evaluation(loader, pl_module).finish().items():
                key = f"{stage}/{name}{suffix}"
                self.reports[key] = report
                for part, value in _scalars(report).items():
                    # Every rank has this value already. Syncing only spares the user Lightning's warning.
                    pl_module.log(f"{stage}/{name}{part}{suffix}", value, sync_dist=True)
                if self.figures and trainer.is_global_zero and trainer.loggers:
                    self._log_figures(trainer, key, report, self.metrics[name].higher_is_better)

    def _log_figures(self, trainer: Any, key: str, report: Report, higher_is_better: bool | None) -> None:
        from torchmetrics_frontier.callbacks.figures import log_figures

        history = self._history.setdefault(key, {})
        # The fitted cells are left out, or a long run would hold on to those of every epoch.
        history[trainer.global_step] = (
            replace(report, quantizer=None) if isinstance(report, TwoSampleReport) else report
        )
        log_figures(trainer, key, history, higher_is_better)


def _by_name(metrics: Any) -> dict[str, AnyMetric]:
    if isinstance(metrics, Mapping | MetricCollection):
        named = list(metrics.items())
    else:
        listed = metrics if isinstance(metrics, Sequence) else [metrics]
        named = [(_SHORT_NAMES.get(type(metric), type(metric).__name__.lower()), metric) for metric in listed]
    if not named or not all(isinstance(metric, TwoSampleMetric | GILBO) for _, metric in named):
        raise TypeError(f"`metrics` must hold metrics of torchmetrics_frontier, got {metrics!r}.")
    if len(dict(named)) < len(named):
        raise ValueError("`metrics` holds two of one class. Pass a dict, to give each a name.")
    return dict(named)


def _copy_sharing_modules(metric: AnyMetric) -> AnyMetric:
    shared = [metric.feature, metric.process_group, getattr(metric, "generator", None)]
    return copy.deepcopy(metric, {id(item): item for item in shared})


def _scalars(report: Report) -> dict[str, float]:
    """By the suffix of their logged name."""
    if not isinstance(report.value, float):
        return {}
    parts = _LOGGED_PARTS.get(report.name, ()) if isinstance(report, TwoSampleReport) else ("stderr",)
    return {"": report.value} | {f"_{part}": getattr(report, part) for part in parts}
