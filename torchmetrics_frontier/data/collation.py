"""Joins items into batches, and undoes what a `DataLoader` does to samples that are lists."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

#: What `TextFeatures` reads of a dict. Other lists in one may well be several fields, such as a height and a width.
_TOKEN_KEYS = ("input_ids", "attention_mask")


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


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def collates_by_default(loader: Any) -> bool:
    return getattr(loader, "collate_fn", None) is default_collate


def untransposed(samples: Any, batch: Any, loader: Any) -> Any:
    """Of samples that are lists of numbers, a loader makes a list of their columns, which would pass for samples."""
    if not (collates_by_default(loader) and _is_part_of(samples, batch)):
        return samples
    if isinstance(samples, Mapping):
        tokens = {key: torch.stack(samples[key], 1) for key in _TOKEN_KEYS if _are_columns(samples.get(key))}
        return {**samples, **tokens} if tokens else samples
    return torch.stack(samples, 1) if _are_columns(samples) else samples


def _is_part_of(samples: Any, batch: Any) -> bool:
    """A list that a user's function has made of the batch holds samples."""
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return samples is batch or any(_is_part_of(samples, part) for part in parts)


def _are_columns(field: Any) -> bool:
    return isinstance(field, list) and {getattr(item, "ndim", None) for item in field} == {1}
