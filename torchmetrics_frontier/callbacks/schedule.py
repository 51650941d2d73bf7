"""Which validations are scored, and what Lightning's monitors see in the others."""

from dataclasses import dataclass
from typing import Any

from torchmetrics_frontier.callbacks.strategies import is_a

#: Worse than any score. Infinity would end the run, since `EarlyStopping` stops at a value that is not finite.
_UNSCORED = 1e9


@dataclass
class Progress:
    """Counts of a fit, which a checkpoint holds.

    Attributes:
        validations: How many have begun. `latest` is the epoch and optimizer step of the last one.
        batches: The training batches that have stepped an optimizer. Loggers count by these.
    """

    validations: int = 0
    latest: tuple[int, int] | None = None
    batches: int = 0

    def begin_validation(self, trainer: Any) -> None:
        """One that Lightning runs again after resuming counts once."""
        position = trainer.current_epoch, trainer.global_step
        self.validations, self.latest = self.validations + (position != self.latest), position


def placeholders(trainer: Any, names: set[str]) -> dict[str, float]:
    """For a validation that is not scored, the worst value of each monitored key that has one of these `names`.

    Without one, a monitor would fail before the first score, and later give an older score to newer weights.
    """
    modes = {callback.monitor: callback.mode for callback in _monitors(trainer)}
    for config in trainer.lr_scheduler_configs:
        modes.setdefault(config.monitor, getattr(config.scheduler, "mode", "min"))
    ours = {key: mode for key, mode in modes.items() if _name_in(key) in names}
    return {key: _UNSCORED if mode == "min" else -_UNSCORED for key, mode in ours.items()}


def require_patient_monitors(trainer: Any, names: set[str], every: int) -> None:
    """Raise if an `EarlyStopping` would end the run for the placeholders alone."""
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


def _name_in(key: str | None) -> str | None:
    stage, _, name = (key or "").partition("/dataloader_")[0].partition("/")
    return name if stage == "val" else None
