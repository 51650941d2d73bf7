"""Checks of options, with errors that give the argument, the value received and the values allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def integer(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is an integer from `low` to `high`."""
    message = f"`{name}` must be an integer from {low:,} to {high:,}, got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(message)
    if not low <= int(value) <= high:
        raise ValueError(message)
    return int(value)


def integer_or_auto(name: str, value: object, low: int, high: int) -> None:
    """Like `integer`, but "auto" is allowed too."""
    if not isinstance(value, str):
        integer(name, value, low, high)
    elif value != "auto":
        raise ValueError(f"`{name}` must be 'auto' or an integer from {low:,} to {high:,}, got {value!r}.")


def between(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` if it is a number strictly between `low` and `high`."""
    message = f"`{name}` must be a number in ({low:g}, {high:g}), got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(message)
    if not low < float(value) < high:
        raise ValueError(message)
    return float(value)


def choice(name: str, value: object, allowed: Collection[str | None], otherwise: str = "") -> None:
    """Require one of the `allowed` names. `otherwise` describes what else the caller accepts."""
    is_name = value is None or isinstance(value, str)
    if not (is_name and value in allowed):
        options = ", ".join(map(repr, allowed)) + (f", or {otherwise}" if otherwise else "")
        raise (ValueError if is_name else TypeError)(f"`{name}` must be one of {options}; got {value!r}.")


def flag(name: str, value: object) -> bool:
    """Return `value` if it is a `bool`."""
    if not isinstance(value, bool):
        raise TypeError(f"`{name}` must be a bool, got {type(value).__name__}.")
    return value


def optional_callable(name: str, value: object) -> None:
    """Require a callable or `None`."""
    if value is not None and not callable(value):
        raise TypeError(f"`{name}` must be a callable, a module or None, got {value!r}.")


def seed(value: object) -> int:
    """Return `value` if it can seed a random generator."""
    return integer("seed", value, 0, 2**64 - 1)
