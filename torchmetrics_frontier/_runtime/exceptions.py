"""The package's warning and errors."""

import importlib
import inspect
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Protocol

_NAN = "The value is NaN: "
_WRAPPERS = ("torchmetrics_frontier", "contextlib", "torch", "torchmetrics")
_LIGHTNING = ("lightning", "pytorch_lightning")
_PACKAGES = {"plot": "matplotlib", "models": "transformers pillow", "tables": "pandas pyarrow"}


class FrontierWarning(UserWarning):
    """The data could not be scored, or looks wrongly collected."""


class UnscorableError(Exception):
    """Why the data cannot be scored. All ranks raise it alike, and users get NaN and a warning in its place."""

    def __str__(self) -> str:
        return f"{_NAN}{self.args[0]}."

    @staticmethod
    def cause_in(notes: Sequence[str]) -> str:
        return next((note.removeprefix(_NAN) for note in notes if note.startswith(_NAN)), "its value is NaN.")


class Outcome(Protocol):
    """What a fit returns. Its `notes` become one warning."""

    @property
    def notes(self) -> list[str]: ...


def warn(notes: Sequence[str]) -> None:
    """Emit all that one computation has to say as a single warning, from the user's own line."""
    if not notes:
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and _package_of(frame) in _WRAPPERS + _LIGHTNING:
        frame, level = frame.f_back, level + 1
    warnings.warn(" ".join(notes), FrontierWarning, stacklevel=level)


def is_called_by_lightning() -> bool:
    """Whether the nearest caller outside this package, torch and torchmetrics is Lightning."""
    frame = inspect.currentframe()
    while frame is not None and (package := _package_of(frame)) in _WRAPPERS:
        frame = frame.f_back
    return package in _LIGHTNING


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the install command if one of these `modules` of the `extra` is missing."""
    try:
        for module in modules:
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. It comes with the `{extra}` extra of torchmetrics_frontier: "
            f'run `pip install ".[{extra}]"` in a clone of the project, or `pip install {_PACKAGES[extra]}`.',
            name=error.name,
        ) from error
