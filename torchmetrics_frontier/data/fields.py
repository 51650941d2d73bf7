"""Finds the samples in a loader's batch or a dataset's item, which may have further fields, such as labels.

They are the field that the user names, or else the first of a tuple. What may as well be samples or columns is refused.
"""

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from torchmetrics_frontier.data.conditions import are_labels

#: How a user names the samples among the fields: by a key, an index, or a function of them all.
Field = str | int | Callable[[Any], Any]
#: What `TextFeatures` reads of a dict. Other lists in one may well be several fields, such as a height and a width.
_TOKEN_KEYS = ("input_ids", "attention_mask")


def pick(fields: Any, named: Field) -> Any:
    """The field that the user has named."""
    if callable(named):
        return named(fields)
    if named in getattr(fields, "_fields", ()):
        return getattr(fields, str(named))
    try:
        return fields[named]
    except LookupError, TypeError:
        names = list(fields.keys() if hasattr(fields, "keys") else getattr(fields, "_fields", ()))
        others = f"an index below {len(fields)}" if isinstance(fields, Sequence) else "a function"
        choices = f"one of {names}" if names else others
        raise ValueError(f"There is no field {named!r}. Name the samples by {choices}.") from None


def samples_in(fields: Any, named: Field | None = None) -> Any:
    """One name is given for all sources, so it need not fit those that leave no doubt. A dict may stay whole."""
    if _picks_from(fields, named) and not (isinstance(named, int) and len(fields) == 1):
        return pick(fields, named)  # type: ignore[arg-type]
    if isinstance(fields, Mapping):
        return fields
    if isinstance(named, str) and not all(map(are_labels, fields[1:])):
        return pick(fields, named)
    first, *others = fields
    if (
        others
        and getattr(first, "shape", (0, 0))[1:] in ((), (1,))
        and not (len(others) == 1 and are_labels(others[0]))
    ):
        raise ValueError(
            f"The first of {len(fields)} fields has one number for each sample, so they may be the columns of one "
            "sample. Stack them into one vector, or name the one with the samples, as in `field=0` or `real=0`."
        )
    return first


def _picks_from(fields: Any, named: Field | None) -> bool:
    if isinstance(fields, Mapping):
        return callable(named) or isinstance(named, str)
    return callable(named) or isinstance(named, int) or named in getattr(fields, "_fields", ())


def item_has_fields(item: Any, named: Field | None = None) -> bool:
    """A list of numbers is one sample, and so is a tuple of them unless one is `named`."""
    if isinstance(item, tuple):
        return _picks_from(item, named) or not all(map(is_number, item))
    return isinstance(item, Mapping) or (isinstance(item, list) and bool(item) and getattr(item[0], "ndim", 0) > 0)


def batch_has_fields(batch: Any, loader: Any, named: Field | None = None) -> bool:
    """Ask it of a loader's first batch, since its last may be too short to tell. It raises if that cannot tell."""
    if not isinstance(batch, tuple | list):
        return isinstance(batch, Mapping)
    if all(isinstance(item, str) or not isinstance(item, Sized) for item in batch):
        return False
    if _collates_by_default(loader) or len({_kind_of(item) for item in batch}) > 1:
        return True
    # The user has put alike things together. Fields have one entry for each sample, and a batch one item.
    size, lengths = getattr(loader, "batch_size", None), {len(item) for item in batch}
    if (size == len(batch)) != (lengths == {size}) and (isinstance(batch, list) or len(batch) > 3):
        return size != len(batch)
    if _picks_from(batch, named) or (isinstance(batch, tuple) and len(batch) <= 3):
        return True
    are_ragged = len(lengths) > 1 or len({getattr(item, "shape", None) for item in batch}) > 2
    if isinstance(batch, list) and (are_ragged or all(isinstance(item, list) for item in batch)):
        return False
    raise ValueError(
        f"The batch is a list of {len(batch)} alike items, which may be samples, their columns or fields. Let the "
        "loader yield the samples as one tensor, or tell the callback that they are all of the batch, with "
        "`real=lambda batch: batch`. Only if the first item holds the samples, pass `real=0`, or `field=0`."
    )


def _kind_of(item: Any) -> tuple[Any, ...]:
    keys = tuple(item) if isinstance(item, Mapping) else ()
    return type(item), getattr(item, "ndim", None), getattr(item, "dtype", None), keys


def require_batch(batch: Any, loader: Any) -> None:
    """A single vector would pass for a batch of numbers, and a single image for a batch of its channels."""
    if getattr(loader, "batch_sampler", None) is not None:
        return
    are_numbers = isinstance(batch, tuple | list) and all(map(is_number, batch))
    shape = (len(batch),) if are_numbers else tuple(getattr(batch, "shape", ()))
    is_row = len(shape) == 1 and (isinstance(batch, tuple) if are_labels(batch) else are_numbers or _is_float(batch))
    if is_row or (len(shape) == 3 and (shape[0] in (1, 3) or (shape[2] == 3 and not _is_float(batch)))):
        raise ValueError(
            f"An iterable must yield batches, but one of shape {shape} may be a single sample. Pass the samples as a "
            "list or, if it is a batch, give it a second axis of length 1."
        )


def _is_float(array: Any) -> bool:
    return "float" in str(array.dtype)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def collate_fields(items: Sequence[Any]) -> Any:
    if isinstance(items[0], Mapping):
        return collate(items)
    return getattr(items[0], "_make", list)(map(collate, zip(*items, strict=False)))


def collate(values: Sequence[Any]) -> Any:
    """Like a loader's batch, except that whatever cannot be stacked stays a list."""
    first = values[0]
    if all(isinstance(value, Mapping) for value in values):
        return {key: collate([value[key] for value in values]) for key in first if all(key in v for v in values)}
    if all(map(is_number, values)):
        return torch.from_numpy(np.array(values))
    if all(isinstance(value, Tensor | np.ndarray) and value.shape == first.shape for value in values):
        return default_collate(list(values))
    return list(values)


def parts_of(batch: Any) -> list[Any]:
    """The batch and all that it holds, at any depth."""
    inside = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return [batch, *(part for item in inside for part in parts_of(item))]


def untransposed(samples: Any, batch: Any, loader: Any) -> Any:
    """Of samples that are lists of numbers, a loader makes a list of their columns, which would pass for samples."""

    def stacked(field: Any) -> Any:
        are_columns = isinstance(field, list) and {getattr(item, "ndim", None) for item in field} == {1}
        return torch.stack(field, 1) if are_columns else field

    # A list that a user's function has made of the batch holds samples.
    if not (_collates_by_default(loader) and any(part is samples for part in parts_of(batch))):
        return samples
    if isinstance(samples, Mapping):
        return {key: stacked(field) if key in _TOKEN_KEYS else field for key, field in samples.items()}
    return stacked(samples)


def _collates_by_default(loader: Any) -> bool:
    return getattr(loader, "collate_fn", None) is default_collate
