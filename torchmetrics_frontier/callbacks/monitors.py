"""Keeps Lightning's monitors from acting on an older epoch's score."""

from collections.abc import Callable
from typing import Any

from torchmetrics_frontier.callbacks.namespaces import is_a


class Pause:
    """While it lasts, checkpoints are not ranked by the callback's values, and early stopping does not count."""

    def __init__(self) -> None:
        self._settings: list[tuple[Any, str, Any]] = []
        self._values: dict[str, Any] = {}

    def begin(self, trainer: Any, is_ours: Callable[[str], bool]) -> None:
        self.end(trainer)
        for callback in trainer.callbacks:
            if not is_ours(getattr(callback, "monitor", None) or ""):
                continue
            if is_a(callback, "ModelCheckpoint"):
                self._set(callback, "save_top_k", 0)
            elif is_a(callback, "EarlyStopping"):  # it passes over a value that is absent, unless it is strict
                self._set(callback, "strict", False)
                self._set(callback, "verbose", False)
                if callback.monitor in trainer.callback_metrics:
                    self._values[callback.monitor] = trainer.callback_metrics.pop(callback.monitor)

    def end(self, trainer: Any) -> None:
        for callback, name, value in self._settings:
            setattr(callback, name, value)
        trainer.callback_metrics.update(self._values)
        self._settings, self._values = [], {}

    def save_last(self, trainer: Any) -> None:
        """Lightning writes `last.ckpt` only beside a ranked checkpoint, so it would fall behind during a pause."""
        for callback, name, _ in self._settings:
            if (
                name == "save_top_k"
                and callback.save_last is True
                and not callback._should_skip_saving_checkpoint(trainer)
            ):
                callback._save_last_checkpoint(trainer, callback._monitor_candidates(trainer))

    def _set(self, callback: Any, name: str, value: Any) -> None:
        self._settings.append((callback, name, getattr(callback, name)))
        setattr(callback, name, value)
