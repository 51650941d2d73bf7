"""Adds the metrics to a Lightning run without an edit to the model."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.callbacks import strategies
from torchmetrics_frontier.callbacks.history import History
from torchmetrics_frontier.callbacks.publisher import Publisher, logged_names, scalars
from torchmetrics_frontier.callbacks.sampling import Request, Sampler
from torchmetrics_frontier.callbacks.schedule import (
    Progress,
    placeholders,
    require_suitable_monitors,
    warn_of_unscored_checkpoints,
)
from torchmetrics_frontier.callbacks.strategies import Callback, is_a
from torchmetrics_frontier.callbacks.working_copies import LoaderMetrics, Report, Start
from torchmetrics_frontier.data.batches import count_samples
from torchmetrics_frontier.data.conditions import are_labels
from torchmetrics_frontier.data.extracted import Extracted
from torchmetrics_frontier.data.fields import batch_has_fields, parts_of, pick, samples_in, untransposed
from torchmetrics_frontier.data.groups import as_ids
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.sources import open_source
from torchmetrics_frontier.gilbo.model import SHARDED_GENERATOR
from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.naming import AnyMetric, Metrics, by_name, is_ours, listed
from torchmetrics_frontier.neighbours.training import TrainingSet
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS

_HISTORIES_KEY, _PROGRESS_KEY = "frontier_histories", "frontier_progress"
_REFERENCE_BATCH_SIZE = 256
#: One loader's reports and extreme images, by the metric's name.
Scored = tuple[dict[str, Report], dict[str, list[list[Any]]]]


class FrontierCallback(Callback):
    """Generates samples in validation and testing, and logs the metrics and their figures.

    Scalars are logged as `val/<name>` and `test/<name>`, followed by `/dataloader_<i>` if there are several
    loaders. FI and a `CopyRate` also give their sum, `val/fi_and_copies`. The sanity check runs the sampling and
    the extractor, and logs nothing.

    Args:
        sample: `sample(module, n)` returns `n` generated samples, or `(samples, latents)` if a metric is `GILBO`.
            It may draw from the global random generators. They are seeded by rank and batch, so each epoch gets the
            same latents, and are put back afterwards.
        metrics: A metric, a sequence of them, or a dict by name. Each is an object, any other torchmetrics metric with
            `update(x, real)`, or one of the names "fi" (the default), "fd", "kid", "prdc", "mauve", "prd" and
            "frontier". One of ours that already holds real rows is compared with those, and not with the loader's.
        feature: The extractor of the metrics that are given by name, or are from another package.
        reset_real_features: Their policy. If all metrics keep their real rows, those are extracted only once in each
            call of the trainer.
        real: A key, an index or a function that finds the real samples in a batch. By default they are the first
            field of a batch such as (images, labels), or else the whole batch. It also chooses among the fields of a
            `CopyRate`'s training set.
        condition: A function of the batch whose result is passed to `sample` in place of `n`, such as class labels.
            FI and the frontier get it too, if it is integer labels or they have a `condition_feature`.
        group: A function of the batch that gives an integer or a string for each real sample, equal for those that
            belong together. The samples that are generated for the batch get the same ids.
        reference: The real samples, in place of the loader's: `Features`, or any source that `Features.extract` takes.
            Each rank extracts its share once. `real`, `condition` and `group` also apply to the fields of a loader or
            `Dataset`. `Features` bring their own conditions and ids. Any other reference raises an error if `real`
            changes the samples or a metric would use the conditions.
        num_samples: How many samples to generate over all ranks. By default one for each of the loader's.
        every_n_epochs: Score only every so many validations of a fit. In the others nothing is sampled or sent to the
            loggers, and monitors see the worst possible value.
        prefix: Goes before each metric's name, as in `val/ema_fi`, to tell several callbacks apart.
        figures: Whether to send figures to the loggers. By default, if matplotlib is installed.
        seed: Chooses the latents.
    """

    def __init__(
        self,
        sample: Callable[[Any, Any], Any],
        metrics: Metrics | None = None,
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
        metrics = "fi" if metrics is None else metrics
        ours = [metric for metric in listed(metrics) if is_ours(metric)]
        is_unused = len(ours) == len(listed(metrics)) and (feature is not None or not reset_real_features)
        if is_unused or (feature is not None and any(metric.feature is None for metric in ours)):
            raise ValueError(
                "`feature` and `reset_real_features` are for the default metric, and for those that are given by their "
                "names. Give them to the objects in `metrics` themselves."
            )
        arguments.optional_callable("condition", condition)
        arguments.optional_callable("group", group)
        self.group = group
        self.sample, self.real, self.condition, self.seed = sample, real, condition, arguments.seed(seed)
        if not isinstance(prefix, str):
            raise TypeError(f"`prefix` must be a string, got {prefix!r}.")
        named = by_name(metrics, feature, reset_real_features)
        self.metrics: dict[str, AnyMetric] = {prefix + name: metric for name, metric in named.items()}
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
        self._training_sets = {
            name: TrainingSet(source if real is None else source.with_field(real))
            for name, metric in self.metrics.items()
            if isinstance(metric, CopyRate) and (source := metric.training_set.source)
        }
        self._publisher, self._progress = Publisher(self.figures), Progress()
        self._names = logged_names(self.metrics)
        self._start: Start | None = None
        self._position, self._is_scored, self._step = (0, 1), True, 0
        self._forget_loaders()

    @property
    def reports(self) -> dict[str, Report]:
        """The latest report of each metric, by its logged name."""
        return self._publisher.reports

    def _forget_loaders(self) -> None:
        self._evaluations: dict[int, LoaderMetrics] = {}
        self._has_fields: dict[int, bool] = {}
        self._scored: list[Scored] = []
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
        self._uses_model_last = has_generator or self.num_samples is not None
        if stage == "fit":
            require_suitable_monitors(trainer, self._names, self.every_n_epochs)
        if trainer.global_step == 0:
            self._progress = Progress()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._forget_loaders()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Leave the latest scores, and no placeholders, for the user to read."""
        if self._publisher.values:
            warn_of_unscored_checkpoints(trainer, self._names)
        for key in placeholders(trainer, self._names) if not self._is_scored else ():
            trainer.callback_metrics.pop(key, None)
            if key in self._publisher.values:
                trainer.callback_metrics[key] = torch.tensor(self._publisher.values[key])

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Not a `state_dict`, for which Lightning would refuse a second callback without saying how to name it.
        histories = {key: history.saved() for key, history in self._publisher.histories.items()}
        for key, saved in ((_HISTORIES_KEY, histories), (_PROGRESS_KEY, asdict(self._progress))):
            checkpoint.setdefault(key, {})[", ".join(self.metrics)] = saved

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        histories, progress = (
            checkpoint.get(key, {}).get(", ".join(self.metrics), {}) for key in (_HISTORIES_KEY, _PROGRESS_KEY)
        )
        self._publisher.histories = {key: History.load(history) for key, history in histories.items()}
        self._progress = Progress(**progress or dict.fromkeys(("batches", "stepped"), checkpoint.get("global_step", 0)))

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

    # One validation or test

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._progress.batches, self._progress.in_epoch = self._progress.batches + 1, batch_idx + 1
        self._progress.stepped += trainer.global_step != self._step

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if is_in_fit := trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._progress.begin_validation(trainer)
        self._is_scored = not (is_in_fit and self._progress.validations % self.every_n_epochs)
        if not self._is_scored:
            pl_module.log_dict(placeholders(trainer, self._names), logger=False, sync_dist=True)
            return
        if strategies.shards_the_model(trainer) and self.num_samples is None:
            strategies.require_equal_batches(trainer)
        if self._start is None:
            self._start = self._first_start(trainer, pl_module)
        self._start.to(pl_module.device)

    on_test_start = on_validation_start

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not self._is_scored:
            return
        evaluation = self._evaluation(dataloader_idx)
        real = self._real_samples(trainer, batch, dataloader_idx, evaluation.takes_dicts)
        size, (condition, ids) = count_samples(real), self._condition_and_ids(batch)
        if self.num_samples is None or trainer.sanity_checking:
            request = Request(size if self.condition is None else condition, ids)
            self._sampler.generate(trainer, pl_module, request, dataloader_idx, batch_idx, evaluation)
        else:
            self._sampler.defer(dataloader_idx, size, condition, ids)
        evaluation.update_real(real, condition, ids)
        # By the end of the epoch, another callback may have swapped averaged weights out of the model.
        counts = strategies.num_batches(trainer)
        is_last = (dataloader_idx + 1, batch_idx + 1) == (len(counts), counts[-1])
        if is_last and self._uses_model_last and not trainer.sanity_checking:
            self._scored = self._score(trainer, pl_module)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._evaluations = {}
        elif self._is_scored:
            self._finish(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(trainer, pl_module, "test")

    def _real_samples(self, trainer: Any, batch: Any, index: int, allows_dict: bool) -> Any:
        """Without `real`, each loader's first batch decides whether it has fields."""
        loader, is_first = strategies.loaders(trainer)[index], index not in self._has_fields
        if self.real is not None:
            samples, self._has_fields[index] = pick(batch, self.real), True
            if is_first and callable(self.real):
                self._require_alike_sources(samples, batch)
            return untransposed(samples, batch, loader)
        if isinstance(batch, Mapping) and not allows_dict:
            raise TypeError(f"The batch is a dict. Pass the key of the real samples as `real=`: one of {list(batch)}.")
        if is_first:
            self._has_fields[index] = batch_has_fields(batch, loader)
        return untransposed(samples_in(batch) if self._has_fields[index] else batch, batch, loader)

    def _require_alike_sources(self, samples: Any, batch: Any) -> None:
        """Raise if `real` changes the samples, and does not reach some others that they stand beside."""
        tensors = [part for part in parts_of(batch) if isinstance(part, Tensor)]
        if not (isinstance(samples, Tensor) and tensors) or any(
            samples is part or samples.flatten().equal(part.flatten().to(samples)) for part in tensors
        ):
            return
        for source in (self._reference, *(training.source for training in self._training_sets.values())):
            with seeded(CPU, 0):
                if source is not None and source.features is None and not source.has_fields():
                    raise ValueError(
                        f"`real` changes the samples of a batch, but `{source.name}` has no fields and does not pass "
                        "through it. Scale or crop the samples in `feature`, or pass `Features` that are alike."
                    )

    def _condition_and_ids(self, batch: Any) -> tuple[Any, Tensor | None]:
        condition = None if self.condition is None or batch is None else self.condition(batch)
        return condition, None if self.group is None or batch is None else as_ids(self.group(batch), "group")

    def _with_condition_and_ids(self, samples: Any, fields: Any) -> tuple[Any, Any, Tensor | None]:
        """The conditions that features hold count only if the model is given any."""
        if isinstance(samples, Extracted) and samples.condition is not None and self.condition is not None:
            return samples, samples.condition.rows if are_labels(samples.condition.rows) else samples.condition, None
        return samples, *self._condition_and_ids(fields)

    def _first_start(self, trainer: Any, pl_module: Any) -> Start:
        start = Start(self.metrics, self._training_sets, self._have_reference, self._publisher.has_figures(trainer))
        start.to(pl_module.device)
        if self._reference is not None:
            world = next(iter(start.metrics.values())).connect(CPU)
            read = self._reference.batches(_REFERENCE_BATCH_SIZE, self._reference.share_in(world))
            batches = (self._with_condition_and_ids(*batch) for batch in read)
            world.run(lambda: start.add_reference(batches))  # in step, so that a broken file stops all ranks
        return start

    def _evaluation(self, loader: int) -> LoaderMetrics:
        assert self._start is not None
        if loader not in self._evaluations:
            self._evaluations[loader] = LoaderMetrics(self._start)
        return self._evaluations[loader]

    def _score(self, trainer: Any, pl_module: Any) -> list[Scored]:
        """By loader. A rank may have had no batch of one, but must still take part."""
        scored, (highest,) = [], max(strategies.gather_integers(trainer, [max(self._evaluations, default=0)]))
        for loader in range(highest + 1):
            evaluation = self._evaluation(loader)
            if self.num_samples is not None:
                self._sampler.generate_share(trainer, pl_module, loader, self.num_samples, evaluation)
            reports = evaluation.reports(counts_own_rows=not strategies.repeats_another_rank(trainer))
            scored.append((reports, evaluation.extreme_images(reports) if self._publisher.has_figures(trainer) else {}))
            evaluation.reset()
        return scored

    def _finish(self, trainer: Any, pl_module: Any, stage: str) -> None:
        earlier = trainer.callbacks[: trainer.callbacks.index(self)]
        if not self._scored and self._uses_model_last and any(is_a(other, "WeightAveraging") for other in earlier):
            raise ValueError(
                "The loader did not tell which batch was its last, and `WeightAveraging` has swapped its weights out "
                "since. Put `FrontierCallback` before it in the trainer's `callbacks`."
            )
        scored, self._scored = self._scored or self._score(trainer, pl_module), []
        # Within a fit, loggers do not count the batch that a validation follows until after it.
        step = max(0, self._progress.stepped - (trainer.state.fn == "fit" and trainer.global_step != self._step))
        for loader, (reports, extremes) in enumerate(scored):
            suffix = f"/dataloader_{loader}" if len(scored) > 1 else ""
            values = {f"{stage}/{name}{suffix}": value for name, value in scalars(reports, self.metrics).items()}
            # Every rank has these values already. Syncing only spares the user Lightning's warning.
            pl_module.log_dict(values, sync_dist=True)
            self._publisher.values |= values
            for name, report in reports.items():
                key = f"{stage}/{name}{suffix}"
                self._publisher.publish(trainer, key, step, report, self.metrics[name], extremes.get(name, []))
