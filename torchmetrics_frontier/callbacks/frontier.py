"""Adds the metrics to a Lightning run without an edit to the model."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.callbacks import strategies
from torchmetrics_frontier.callbacks.history import History
from torchmetrics_frontier.callbacks.monitors import Pause
from torchmetrics_frontier.callbacks.namespaces import Callback
from torchmetrics_frontier.callbacks.publisher import Publisher, logged_names, scalars
from torchmetrics_frontier.callbacks.real_samples import RealSamples
from torchmetrics_frontier.callbacks.requests import Request
from torchmetrics_frontier.callbacks.sampler import Sampler
from torchmetrics_frontier.callbacks.working_copies import LoaderMetrics, Report, Start
from torchmetrics_frontier.data.batches import count_samples
from torchmetrics_frontier.data.groups import as_ids
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.sources import open_source
from torchmetrics_frontier.information.generation import SHARDED_GENERATOR
from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.naming import AnyMetric, by_name
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS

_CHECKPOINT_KEY = "frontier_histories"
_REFERENCE_BATCH_SIZE = 128


class FrontierCallback(Callback):
    """Generates samples in validation and testing, and logs the metrics and their figures.

    Scalars are logged as `val/<name>` and `test/<name>`, followed by `/dataloader_<i>` if there are several
    loaders. FI and a `CopyRate` also give their sum, `val/fi_and_copies`. The sanity check runs the sampling and
    the extractor, and logs nothing.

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
            field of a batch such as (images, labels), or else the whole batch. It also chooses among the fields of a
            `CopyRate`'s training set.
        condition: A function of the batch whose result is passed to `sample` in place of `n`, such as class labels.
            FI and the frontier get it too, if it is integer labels or they have a `condition_feature`.
        group: A function of the batch that gives an integer or a string for each real sample, equal for those that
            belong together. The samples that are generated for the batch get the same ids.
        reference: The real samples, in place of the loader's: `Features`, or any source that `Features.extract` takes.
            Each rank extracts its share once. `real`, `condition` and `group` also apply to the fields of a loader or
            `Dataset`. Any other reference has no conditions, so the samples are compared without theirs.
        num_samples: How many samples to generate over all ranks. By default one for each of the loader's.
        every_n_epochs: Score only every so many epochs of a fit. In the others nothing is sampled or logged, and
            `ModelCheckpoint` and `EarlyStopping` pass over these values.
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
        group: Callable[[Any], Any] | None = None,
        reference: Any = None,
        num_samples: int | None = None,
        every_n_epochs: int = 1,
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
        arguments.optional_callable("group", group)
        self.group = group
        self.sample, self.real, self.condition, self.seed = sample, real, condition, arguments.seed(seed)
        if not isinstance(prefix, str):
            raise TypeError(f"`prefix` must be a string, got {prefix!r}.")
        self.metrics: dict[str, AnyMetric] = {prefix + name: metric for name, metric in by_name(metrics).items()}
        self.num_samples = (
            None if num_samples is None else arguments.integer("num_samples", num_samples, MIN_ROWS, 2**31)
        )
        self.every_n_epochs = arguments.integer("every_n_epochs", every_n_epochs, 1, 2**31)
        self.figures = find_spec("matplotlib") is not None if figures is None else arguments.flag("figures", figures)
        self._reference = None if reference is None else open_source(reference, "reference", real)
        if self._reference is not None:
            self._reference.require_extractors(
                metric.feature for metric in self.metrics.values() if not isinstance(metric, GILBO)
            )
        for metric in self.metrics.values():
            if isinstance(metric, CopyRate) and real is not None:
                metric.training_set.source = metric.training_set.source.with_field(real)
        self._publisher, self._pause = Publisher(self.figures), Pause()
        self._start: Start | None = None
        self._position = 0, 1
        self._forget_loaders()

    @property
    def reports(self) -> dict[str, Report]:
        """The latest report of each metric, by its logged name."""
        return self._publisher.reports

    def _forget_loaders(self) -> None:
        self._evaluations: dict[int, LoaderMetrics] = {}
        self._real_samples = RealSamples(self.real)
        self._sampler = Sampler(self.sample, self.condition is not None, self.seed)

    # Before and after a run

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # Another call of the trainer may bring other data, so no rows of a loader carry over.
        self._forget_loaders()
        self._publisher.start_run()
        self._require_own_names(trainer)
        self._have_reference = self._find_references(trainer)
        position = trainer.global_rank, trainer.world_size
        if self._reference is None or position != self._position:  # the rows are one rank's share
            self._start, self._position = None, position
        has_generator = any(getattr(metric, "generator", None) is not None for metric in self.metrics.values())
        if has_generator and strategies.shards_the_model(trainer):
            raise ValueError(SHARDED_GENERATOR)
        if self.num_samples is not None and self.num_samples < trainer.world_size:
            raise ValueError(
                f"`num_samples={self.num_samples}` is less than one for each of {trainer.world_size} ranks."
            )
        if has_generator or self.num_samples is not None:
            # These use the model at the end of the epoch, and must do so before averaged weights are swapped out.
            trainer.callbacks = [self, *(callback for callback in trainer.callbacks if callback is not self)]

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._forget_loaders()
        self._pause.end(trainer)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        self._pause.end(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._pause.end(trainer)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Not a `state_dict`, for which Lightning would refuse a second callback without saying how to name it.
        saved = {key: history.saved() for key, history in self._publisher.histories.items()}
        checkpoint.setdefault(_CHECKPOINT_KEY, {})[", ".join(self.metrics)] = saved

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get(_CHECKPOINT_KEY, {}).get(", ".join(self.metrics), {})
        self._publisher.histories = {key: History.load(history) for key, history in saved.items()}

    def _require_own_names(self, trainer: Any) -> None:
        others = [other for other in trainer.callbacks if isinstance(other, FrontierCallback) and other is not self]
        if shared := [name for name in self.metrics if any(name in other.metrics for other in others)]:
            raise ValueError(
                f"Two callbacks have metrics named {shared}, and Lightning would log the mean of their values. "
                'Give one of them a `prefix="ema_"`, or name its metrics in a dict, as in `metrics={"ema_fi": ...}`.'
            )

    def _find_references(self, trainer: Any) -> set[str]:
        """The metrics that came with real rows on any rank."""
        held = {name: {key for key, fed in m.store.streams.items() if fed.rows} for name, m in self.metrics.items()}
        allowed = {"real"} if self._reference is None else set()
        if used := [name for name, streams in held.items() if streams - allowed]:
            kind = "generated samples" if allowed else "rows, besides `reference`"
            raise ValueError(f"The metrics {used} already hold {kind}. Pass new ones.")
        by_rank = strategies.gather_integers(trainer, [len(streams) for streams in held.values()])
        return {name for name, *counts in zip(held, *by_rank, strict=True) if any(counts)}

    # One epoch

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._skips(trainer):
            self._pause.begin(trainer, self._is_logged)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._pause.save_last(trainer)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._skips(trainer):
            self._pause.begin(trainer, self._is_logged)  # also after resuming within an epoch
            return
        self._pause.end(trainer)
        if strategies.shards_the_model(trainer) and self.num_samples is None:
            strategies.require_equal_batches(trainer)
        if self._start is None:
            self._start = self._first_start(trainer, pl_module)
        for metric in self._start.metrics.values():
            metric.to(pl_module.device)

    on_test_start = on_validation_start

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._skips(trainer):
            return
        evaluation = self._evaluation(dataloader_idx)
        real = self._real_samples.find(trainer, batch, dataloader_idx, evaluation.takes_dicts)
        size, (condition, ids) = count_samples(real), self._condition_and_ids(batch)
        if self.num_samples is None or trainer.sanity_checking:
            request = size if self.condition is None else condition
            self._sampler.generate(trainer, pl_module, Request(request, ids), dataloader_idx, batch_idx, evaluation)
        else:
            self._sampler.defer(dataloader_idx, size, condition, ids)
        with trainer.precision_plugin.forward_context():
            evaluation.update_real(real, condition, ids)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._evaluations = {}
        elif not self._skips(trainer):
            self._finish(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(trainer, pl_module, "test")

    def _condition_and_ids(self, batch: Any) -> tuple[Any, Tensor | None]:
        condition = None if self.condition is None or batch is None else self.condition(batch)
        return condition, None if self.group is None or batch is None else as_ids(self.group(batch), "group")

    def _skips(self, trainer: Any) -> bool:
        is_in_fit = trainer.state.fn == "fit" and not trainer.sanity_checking
        return bool(is_in_fit and (trainer.current_epoch + 1) % self.every_n_epochs)

    def _is_logged(self, key: str) -> bool:
        stage, _, name = key.partition("/dataloader_")[0].partition("/")
        return stage == "val" and name in logged_names(self.metrics)

    def _first_start(self, trainer: Any, pl_module: Any) -> Start:
        on_device = {name: metric.to(pl_module.device) for name, metric in self.metrics.items()}
        start = Start(on_device, self._have_reference, self._publisher.has_figures(trainer))
        if self._reference is not None:
            world = next(iter(start.metrics.values())).connect(CPU)
            read = self._reference.batches(_REFERENCE_BATCH_SIZE, self._reference.share_in(world))
            batches = ((samples, *self._condition_and_ids(fields)) for samples, fields in read)
            world.run(lambda: start.add_reference(batches))  # in step, so that a broken file stops all ranks
        return start

    def _evaluation(self, loader: int) -> LoaderMetrics:
        assert self._start is not None
        if loader not in self._evaluations:
            self._evaluations[loader] = LoaderMetrics(self._start)
        return self._evaluations[loader]

    def _finish(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # A rank may have had no batch of some loader, but must still take part.
        (highest,) = max(strategies.gather_integers(trainer, [max(self._evaluations, default=0)]))
        for loader in range(highest + 1):
            evaluation, suffix = self._evaluation(loader), f"/dataloader_{loader}" if highest else ""
            if self.num_samples is not None:
                self._sampler.generate_share(trainer, pl_module, loader, self.num_samples, evaluation)
            reports = evaluation.reports(counts_own_rows=not strategies.repeats_another_rank(trainer))
            for name, value in scalars(reports, self.metrics).items():
                # Every rank has this value already. Syncing only spares the user Lightning's warning.
                pl_module.log(f"{stage}/{name}{suffix}", value, sync_dist=True)
            extremes = evaluation.extreme_images(reports) if self._publisher.has_figures(trainer) else {}
            for name, report in reports.items():
                self._publisher.publish(
                    trainer, f"{stage}/{name}{suffix}", report, self.metrics[name], extremes.get(name, [])
                )
            evaluation.reset()
