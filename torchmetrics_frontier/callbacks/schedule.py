"""Which validations are scored, and what Lightning's monitors see in the others."""

import math
from dataclasses import dataclass
from typing import Any

from torchmetrics_frontier._runtime.exceptions import warn
from torchmetrics_frontier.callbacks.strategies import is_a

#: Worse than any score. Infinity would end the run, since `EarlyStopping` stops at a value that is not finite.
_UNSCORED = 1e9


@dataclass
class Progress:
    """Counts of a fit, which a checkpoint holds.

    Attributes:
        batches: The training batches so far. `in_epoch` are those of this epoch.
        stepped: Those that have stepped an optimizer. Loggers count by these.
        validations: How many have begun.
    """

    batches: int = 0
    in_epoch: int = 0
    stepped: int = 0
    validations: int = 0

    def begin_validation(self, trainer: Any) -> None:
        """Resuming may skip a validation or run one again, so its number follows from its place wherever it can."""
        epochs, interval = trainer.check_val_every_n_epoch, trainer.val_check_batch
        is_by_batches = isinstance(trainer.val_check_interval, int | float) and isinstance(interval, int)
        if epochs and isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1:
            self.validations = (trainer.current_epoch + 1) // epochs
        elif is_by_batches and not epochs:
            self.validations = self.batches // interval
        elif is_by_batches and math.isfinite(trainer.num_training_batches):
            earlier = trainer.current_epoch // epochs * (trainer.num_training_batches // interval)
            self.validations = earlier + self.in_epoch // interval
        else:
            self.validations += 1


def placeholders(trainer: Any, names: set[str]) -> dict[str, float]:
    """For a validation that is not scored, the worst value of each monitored key that has one of these `names`.

    Without one, a monitor would fail before the first score, and later give an older score to newer weights.
    """
    modes = {callback.monitor: callback.mode for callback in _monitors(trainer)}
    for config in trainer.lr_scheduler_configs:
        modes.setdefault(config.monitor, getattr(config.scheduler, "mode", "min"))
    ours = {key: mode for key, mode in modes.items() if _name_in(key) in names}
    return {key: _UNSCORED if mode == "min" else -_UNSCORED for key, mode in ours.items()}


def warn_of_unscored_checkpoints(trainer: Any, names: set[str]) -> None:
    for callback in _checkpoints(trainer, names):
        if callback.best_model_score is not None and abs(float(callback.best_model_score)) == _UNSCORED:
            warn(
                [
                    f"`ModelCheckpoint` never met a validation in which {callback.monitor!r} was scored, so its best "
                    "checkpoint is only its first. Lower the callback's `every_n_epochs`, or save at those validations."
                ]
            )


def require_suitable_monitors(trainer: Any, names: set[str], every: int) -> None:
    """Raise if the placeholders would end the run, or be all that a checkpoint sees."""
    # This option is 0 for a checkpoint that saves by steps or time.
    if every > 1 and any(not one.every_n_epochs and one.save_top_k > 0 for one in _checkpoints(trainer, names)):
        raise ValueError(
            "A `ModelCheckpoint` that saves by steps or time ranks its weights by the validation before, which may not "
            "be scored. Leave out its `every_n_train_steps` or `train_time_interval`, and it saves after each one."
        )
    for callback in _monitors(trainer):
        if every == 1 or not is_a(callback, "EarlyStopping") or _name_in(callback.monitor) not in names:
            continue
        if callback.patience < every:
            raise ValueError(
                f"`EarlyStopping` counts all validations, and only one in {every} is scored, so `patience="
                f"{callback.patience}` would stop before the next score. To wait for that many scores, pass "
                f"`patience={max(1, callback.patience) * every}`."
            )
        if callback.divergence_threshold is not None:
            raise ValueError(
                "`EarlyStopping` would take a validation that is not scored for a divergence. Leave out its "
                "`divergence_threshold`, or use `Trainer(check_val_every_n_epoch=...)` in place of `every_n_epochs`."
            )


def _monitors(trainer: Any) -> list[Any]:
    return [callback for callback in trainer.callbacks if is_a(callback, "ModelCheckpoint", "EarlyStopping")]


def _checkpoints(trainer: Any, names: set[str]) -> list[Any]:
    return [one for one in _monitors(trainer) if is_a(one, "ModelCheckpoint") and _name_in(one.monitor) in names]


def _name_in(key: str | None) -> str | None:
    stage, _, name = (key or "").partition("/dataloader_")[0].partition("/")
    return name if stage == "val" else None
