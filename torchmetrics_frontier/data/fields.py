"""Finds the samples in a loader's batch or a dataset's item, which may have further fields, such as labels."""

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

#: How a user names the samples among the fields: by a key, an index, or a function of them all.
Field = str | int | Callable[[Any], Any]


def samples_in(fields: Any, named: Field | None) -> Any:
    """Unless they are `named`, the first of some fields, or a whole dict."""
    if callable(named):
        return named(fields)
    if isinstance(fields, Mapping):
        return fields[named] if isinstance(named, str) else fields
    return fields[named if isinstance(named, int) and len(fields) > 1 else 0]


def item_has_fields(item: Any) -> bool:
    """A list of numbers is one sample."""
    return isinstance(item, tuple | Mapping) or (isinstance(item, list) and bool(item) and hasattr(item[0], "shape"))


def collate(items: Sequence[Any]) -> Any:
    """Like a loader's batch, except that whatever cannot be stacked stays a list."""
    if isinstance(items[0], Mapping) or not item_has_fields(items[0]):
        return _stacked(items)
    return [_stacked(field) for field in zip(*items, strict=False)]


def _stacked(values: Sequence[Any]) -> Any:
    first = values[0]
    if all(isinstance(value, Mapping) for value in values):
        return {key: _stacked([value[key] for value in values]) for key in first if all(key in v for v in values)}
    if all(map(_is_number, values)):
        return torch.from_numpy(np.array(values))
    if all(isinstance(value, Tensor | np.ndarray) and value.shape == first.shape for value in values):
        return default_collate(list(values))
    return list(values)


def batch_has_fields(batch: Any, loader: Any, named: Field | None = None) -> bool:
    """Ask it of a loader's first batch, since its last may be too short to tell. It raises if that cannot tell."""
    if not isinstance(batch, tuple | list):
        return isinstance(batch, Mapping)
    if all(isinstance(item, str) or not isinstance(item, Sized) for item in batch):
        return False
    kinds = {(type(item), getattr(item, "ndim", None), getattr(item, "dtype", None)) for item in batch}
    if len(kinds) > 1 or len({tuple(item) for item in batch if isinstance(item, Mapping)}) > 1:
        return True
    is_unsure = _look_like_vectors(batch)
    if getattr(loader, "collate_fn", None) is not default_collate:
        size = getattr(loader, "batch_size", None)
        if (size == len(batch)) != (size == len(batch[0])):
            return bool(size == len(batch[0]))
        if _are_plainly_samples(batch):
            return False
        is_unsure |= _look_like_images(batch)
    if is_unsure and not (callable(named) or isinstance(named, int)):
        raise ValueError(
            f"The batch is a list of {len(batch)} tensors of shapes {[tuple(item.shape) for item in batch[:3]]}, which "
            "may be samples, their columns or fields. Give the callback a function that finds the samples, such as "
            "`real=lambda batch: batch` if each is one, or `real=0` if the first holds them. Elsewhere, let the "
            "loader yield the samples as one tensor."
        )
    return True


def _are_plainly_samples(batch: Sequence[Any]) -> bool:
    if len({len(item) for item in batch}) > 1:  # fields have one entry for each sample
        return True
    if _look_like_images(batch):  # two shapes may be a small and a large version of grey images
        return len({item.shape for item in batch}) > 2
    return isinstance(batch, list) and isinstance(batch[0], list) and all(map(_is_number, batch[0]))


def _look_like_images(batch: Sequence[Any]) -> bool:
    return getattr(batch[0], "ndim", None) == 3 and len(batch[0]) in (1, 3)


def _look_like_vectors(batch: Sequence[Any]) -> bool:
    """Or like their columns, which is what a loader makes of samples that are lists of numbers."""
    if getattr(batch[0], "ndim", None) != 1:
        return False
    return len(batch) > 2 or (len(batch) == 2 and "float" in str(batch[0].dtype))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)
