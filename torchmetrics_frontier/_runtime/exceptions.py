"""The package's warning and errors."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class FrontierWarning(UserWarning):
    """The data could not be scored, or looks wrongly collected."""


class UnscorableError(Exception):
    """Why the data cannot be scored. All ranks raise it alike, and users get NaN and a warning in its place."""

    def __str__(self) -> str:
        return f"The value is NaN: {self.args[0]}."


def warn(notes: Sequence[str]) -> None:
    """Emit all that one computation has to say as a single warning."""
    if notes:
        warnings.warn(" ".join(notes), FrontierWarning, stacklevel=3)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the install command to an import that fails inside the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. It comes with the `{extra}` extra of torchmetrics_frontier: "
            f'run `pip install ".[{extra}]"` in a clone of the project, or `pip install {_PACKAGES[extra]}`.',
            name=error.name,
        ) from error


_PACKAGES = {"plot": "matplotlib", "models": "transformers pillow"}
