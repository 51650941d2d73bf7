"""Reads tensors, arrays, nested lists and tables as tensors. Tables are known by their `columns`, not their class."""

from collections import Counter
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_NUMERIC_KINDS = "biuf"


def as_batch(data: Any, name: str) -> Tensor:
    """View `data` as a real tensor with one sample per entry of its first dimension. Copies only if it must."""
    if not isinstance(data, Tensor):
        array = _table_as_array(data, name) if is_table(data) else _as_array(data, name)
        data = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    batch: Tensor = data.detach()
    if batch.is_complex():
        raise TypeError(f"{name} must be real, got {batch.dtype}. `torch.view_as_real` converts it.")
    if batch.ndim == 0 or (len(batch) and not batch.numel()):
        raise ValueError(f"{name} must have shape (n,) or (n, ...) with some values per sample, got {batch.shape}.")
    return batch.to_dense()


def is_table(data: Any) -> bool:
    return hasattr(type(data), "columns")


def is_numeric_array(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind in _NUMERIC_KINDS


def column_names(data: Any) -> tuple[str, ...]:
    """None, unless `data` is a table."""
    return tuple(map(str, _column_keys(data))) if is_table(data) else ()


def _column_keys(table: Any) -> list[Any]:
    return list(table.column_names if hasattr(type(table), "column_names") else table.columns)


def _as_array(data: Any, name: str) -> NDArray[Any]:
    if isinstance(data, list | tuple) and any(isinstance(item, Tensor) and item.ndim for item in data):
        raise TypeError(
            f"{name} must be one tensor, got a {type(data).__name__} of them. Use `torch.stack` if each is a sample, "
            "pick the one that holds the samples, or pass `feature=`."
        )
    if isinstance(data, Mapping):
        raise TypeError(
            f"{name} must be one tensor, array or table of real numbers, got a dict of {list(data)}. Pick the samples "
            "from it, in a source with `field=`, or map it to rows with `feature=`."
        )
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must be of one shape. Use `feature=` to map samples of several to rows.") from error
    if not is_numeric_array(array):
        raise TypeError(
            f"{name} must be one tensor, array or table of real numbers, got {type(data).__name__}. "
            "Use `feature=` to map anything else to one."
        )
    return np.where(data.mask, np.nan, array) if np.ma.is_masked(data) else array


def _table_as_array(table: Any, name: str) -> NDArray[Any]:
    if repeated := [column for column, count in Counter(column_names(table)).items() if count > 1]:
        raise ValueError(f"Columns are matched by name, but {name} has several named {repeated}.")
    columns = [_column_as_array(table[key], f"The column {key!r} of {name}") for key in _column_keys(table)]
    return np.stack(columns, 1) if columns else np.empty((len(table), 0))


def _column_as_array(column: Any, name: str) -> NDArray[Any]:
    values = np.asarray(column)
    if values.dtype == object:  # nullable flags, decimals, or no numbers at all
        values = column.to_numpy(object, na_value=None) if hasattr(column, "isna") else values
        if all(value is None or isinstance(value, Number | np.bool_) for value in values):
            values = values.astype(np.float64)
    if not is_numeric_array(values) or values.ndim > 1:
        raise TypeError(
            f"{name} must hold one number in each row, but it starts with {values[:3].tolist()}. Pass "
            "`feature=extractors.TableFeatures(real)`, which takes categories and dates too."
        )
    return values
