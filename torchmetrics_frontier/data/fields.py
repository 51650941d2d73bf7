"""Finds the samples in a loader's batch or a dataset's item, which may have further fields, such as labels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torchmetrics_frontier.data.conditions import are_labels

#: How a user names the samples among the fields: by a key, an index, or a function of them all.
Field = str | int | Callable[[Any], Any]


def pick(fields: Any, named: Field) -> Any:
    """The field that the user has named."""
    if callable(named):
        return named(fields)
    if named in getattr(fields, "_fields", ()):
        return getattr(fields, str(named))
    try:
        return fields[named]
    except (LookupError, TypeError):
        raise ValueError(f"There is no field {named!r}. Name the samples by {_choices(fields)}.") from None


def _choices(fields: Any) -> str:
    if names := list(fields.keys() if hasattr(fields, "keys") else getattr(fields, "_fields", ())):
        return f"one of {names}"
    return f"an index below {len(fields)}" if isinstance(fields, Sequence) else "a function"


def samples_in(fields: Any, named: Field | None = None) -> Any:
    """Unless they are `named`, the first of some fields, or a whole dict."""
    if named is not None and not _is_for_other_sources(named, fields):
        return pick(fields, named)
    return fields if isinstance(fields, Mapping) else fields[0]


def _is_for_other_sources(named: Field, fields: Any) -> bool:
    """One name is given for all sources, so it need not fit those that leave no doubt."""
    if isinstance(fields, Mapping):
        return isinstance(named, int)
    if isinstance(named, int):
        return len(fields) == 1
    return not picks_from(fields, named) and all(map(are_labels, fields[1:]))


def picks_from(fields: Any, named: Field | None) -> bool:
    """Whether `named` is of the kind that chooses among these."""
    if isinstance(fields, Mapping):
        return callable(named) or isinstance(named, str)
    return callable(named) or isinstance(named, int) or named in getattr(fields, "_fields", ())
