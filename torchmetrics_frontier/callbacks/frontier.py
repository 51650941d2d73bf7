"""Adds the metrics to a Lightning run without an edit to the model."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import pytorch_lightning

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.callbacks import strategies
from torchmetrics_frontier.callbacks.batches import Finder, finder_for, loader_at
from torchmetrics_frontier.callbacks.evaluation import Evaluation, Report
from torchmetrics_frontier.callbacks.history import History
from torchmetrics_frontier.callbacks.mailbox import Mailbox
from torchmetrics_frontier.data.inputs import Feature, count_samples
from torchmetrics_frontier.information.generation import SHARDED_GENERATOR
from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.naming import AnyMetric, by_name

if TYPE_CHECKING or find_spec("lightning") is None:
    _Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class _Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Each of Lightning's two namespaces accepts only its own callbacks."""


_CHECKPOINT_KEY = "frontier_histories"


class FrontierCallback(_Callback):
    """Generates one sample for each real one in validation and testing, and logs the metrics and their figures.

    Scalars are logged as `val/<name>` and `test/<name>`, followed by `/dataloader_<i>` if there are several
    loaders. The sanity check runs the sampling and the extractor, and logs nothing.

    Args:
        sample: `sample(module, n)` returns `n` generated samples, or `(samples, latents)` if a metric is `GILBO`.
            It may draw from the global random generators. They are seeded by rank and batch, so each epoch gets the
            same latents, and are put back afterwards.
        metrics: A metric, a sequence of them, or a dict by name. By default one `FrontierIntegral`, named "fi".
            One that already holds real rows is compared with those, and not with the loader's.
        feature: The default metric's extractor.
        reset_real_features: The default metric's policy. If all metrics keep their real rows, they are extracted
            only once in each call of the trainer.
        real: A key, an index or a function that finds the real samples in a batch. By default they are the first
            field of a batch such as (images, labels), or else the whole batch.
        condition: A function of the batch whose result is passed to `sample` in place of `n`, such as class labels.
        prefix: Goes before each metric's name, as in `val/ema_fi`, to tell several callbacks apart.
        figures: Whether to send figures to the loggers. By default, if matplotlib is installed.
        seed: Chooses the latents.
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
        prefix: str = "",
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
        self.metrics: dict[str, AnyMetric] = {prefix + name: metric for name, metric in by_name(metrics).items()}
        self.figures = find_spec("matplotlib") is not None if figures is None else arguments.flag("figures", figures)
        if self.figures:
            from torchmetrics_frontier import plotting  # noqa: F401  (fail now, not after the first epoch)
        self._reports: dict[str, Report] = {}
        self._mailbox = Mailbox()
        self._forget_run()

    @property
    def reports(self) -> dict[str, Report]:
        """The latest report of each metric, by its logged name."""
        self._reports.update(self._mailbox.collect())
        return self._reports

    def _forget_run(self) -> None:
        self._evaluations: dict[int, Evaluation] = {}
        self._finders: dict[int, Finder] = {}
        self._histories: dict[str, History] = {}
        self._run_name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}"

    # Before and after a run

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # Another call of the trainer may bring other data, so no kept rows carry over.
        self._forget_run()
        self._require_own_names(trainer)
        self._have_reference = self._find_references(trainer)
        if any(getattr(metric, "generator", None) is not None for metric in self.metrics.values()):
            if strategies.shards_the_model(trainer):
                raise ValueError(SHARDED_GENERATOR)
            # The generator runs at the end of the epoch, and must do so before averaged weights are swapped out.
            trainer.callbacks = [self, *(callback for callback in trainer.callbacks if callback is not self)]

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._evaluations = {}

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Not a `state_dict`, for which Lightning would refuse a second callback without saying how to name it.
        saved = checkpoint.setdefault(_CHECKPOINT_KEY, {})
        saved[_state_key(self.metrics)] = {key: history.saved() for key, history in self._histories.items()}

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get(_CHECKPOINT_KEY, {}).get(_state_key(self.metrics), {})
        self._histories = {key: History.load(history) for key, history in saved.items()}

    def _require_own_names(self, trainer: Any) -> None:
        others = [other for other in trainer.callbacks if isinstance(other, FrontierCallback) and other is not self]
        if shared := [name for name in self.metrics if any(name in other.metrics for other in others)]:
            raise ValueError(
                f"Two callbacks have metrics named {shared}, and Lightning would log the mean of their values. "
                'Give one of them a `prefix="ema_"`, or name its metrics in a dict, as in `metrics={"ema_fi": ...}`.'
            )

    def _find_references(self, trainer: Any) -> set[str]:
        """The metrics that came with real rows on any rank."""
        held = {name: {stream for stream, rows in m.metric_state.items() if rows} for name, m in self.metrics.items()}
        if used := [name for name, streams in held.items() if streams - {"real"}]:
            raise ValueError(f"The metrics {used} already hold generated samples. Call their `reset()` first.")
        by_rank = strategies.gather_integers(trainer, [len(streams) for streams in held.values()])
        return {name for name, *counts in zip(held, *by_rank, strict=True) if any(counts)}

    # One epoch

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if strategies.shards_the_model(trainer):
            _require_equal_batches(trainer)

    on_test_start = on_validation_start

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        real = self._finder(trainer, batch, dataloader_idx)(batch)
        request = count_samples(real) if self.condition is None else self.condition(batch)
        evaluation = self._evaluation(dataloader_idx, pl_module)
        stream = self.seed, strategies.data_position(trainer)[0], dataloader_idx, batch_idx
        # The metrics are fed in the same context, so that they see in which precision the samples were made.
        with trainer.precision_plugin.forward_context():
            with seeded(pl_module.device, *stream):
                generated = strategies.call_with_weights(trainer, pl_module, lambda: self.sample(pl_module, request))
            evaluation.update_fake(generated)
            evaluation.update_real(real)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._evaluations = {}
        else:
            self._finish(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(trainer, pl_module, "test")

    def _evaluation(self, loader: int, pl_module: Any) -> Evaluation:
        if loader not in self._evaluations:
            on_device = {name: metric.to(pl_module.device) for name, metric in self.metrics.items()}
            self._evaluations[loader] = Evaluation(on_device, self._have_reference)
        return self._evaluations[loader]

    def _finder(self, trainer: Any, batch: Any, loader: int) -> Finder:
        if self.real is not None:
            return self.real if callable(self.real) else itemgetter(self.real)
        if loader not in self._finders:
            if isinstance(batch, Mapping) and any(
                m.feature is None for m in self.metrics.values() if not isinstance(m, GILBO)
            ):
                raise TypeError(
                    f"The batch is a dict. Pass the key of the real samples as `real=`: one of {list(batch)}."
                )
            loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
            self._finders[loader] = finder_for(batch, loader_at(loaders, loader))
        return self._finders[loader]

    def _finish(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # A rank may have had no batch of some loader, but must still take part.
        (highest,) = max(strategies.gather_integers(trainer, [max(self._evaluations, default=0)]))
        for loader in range(highest + 1):
            suffix = f"/dataloader_{loader}" if highest else ""
            reports = self._evaluation(loader, pl_module).finish(not strategies.repeats_another_rank(trainer))
            for name, report in reports.items():
                for part, value in _scalars(report, self.metrics[name]).items():
                    # Every rank has this value already. Syncing only spares the user Lightning's warning.
                    pl_module.log(f"{stage}/{name}{part}{suffix}", value, sync_dist=True)
                self._publish(trainer, f"{stage}/{name}{suffix}", report, self.metrics[name].higher_is_better)

    def _publish(self, trainer: Any, key: str, report: Report, higher_is_better: bool | None) -> None:
        # The step at which Lightning logs scalars. `global_step` runs ahead of it if there are several optimizers.
        step = trainer.fit_loop.epoch_loop._batches_that_stepped
        history = self._histories.setdefault(key, History())
        history.add(step, report)
        self.reports[key] = report
        if trainer.local_rank == 0:
            self._mailbox.post(key, report)
        if self.figures and trainer.is_global_zero and trainer.loggers:
            from torchmetrics_frontier.callbacks import figures

            drawn = figures.draw(history, key, higher_is_better)
            figures.send({f"{key}_{kind}": figure for kind, figure in drawn.items()}, step, trainer, self._run_name)


def _state_key(metrics: Mapping[str, AnyMetric]) -> str:
    return ", ".join(sorted(metrics))


def _require_equal_batches(trainer: Any) -> None:
    batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
    by_rank = strategies.gather_integers(trainer, [min(count, 2**62) for count in batches])
    if any(counts != by_rank[0] for counts in by_rank):
        raise ValueError(
            f"A sharded model samples on all ranks together, but they have {by_rank} batches. "
            "Give them equally many, as `DistributedSampler` does."
        )


def _scalars(report: Report, metric: AnyMetric) -> dict[str, float]:
    """By the suffix of their logged name."""
    if not isinstance(report.value, float):
        return {}
    return {"": report.value} | {f"_{part}": getattr(report, part) for part in metric.logged_parts}
