"""Samples as rows: conversion, storage in batches, and block-wise reading."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
LABELS = "category labels"


def as_batch(data: Any, name: str) -> Tensor:
    """View `data` as a real tensor with one sample per entry of its first dimension. Copies only if it must."""
    if not isinstance(data, Tensor):
        has_tensors = isinstance(data, list | tuple) and any(isinstance(item, Tensor) and item.ndim for item in data)
        array = np.asarray(None if has_tensors else data)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must be one tensor or array of real numbers, got {type(data).__name__}. "
                "Use `feature=` to map anything else to one."
            )
        data = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    batch: Tensor = data.detach()
    if batch.is_complex():
        raise TypeError(f"{name} must be real, got {batch.dtype}. `torch.view_as_real` converts it.")
    if batch.ndim == 0 or (len(batch) and not batch.numel()):
        raise ValueError(f"{name} must have shape (n,) or (n, ...) with some values per sample, got {batch.shape}.")
    return batch.to_dense()


def stored_dtype(batch: Tensor) -> torch.dtype:
    """int64 for category labels, which are integers of shape (n,), and float32 for everything else."""
    return torch.int64 if batch.ndim == 1 and not batch.is_floating_point() else torch.float32


def compact_copy(batch: Tensor, device: torch.device) -> Tensor:
    """A copy in the stored dtype that shares no memory with `batch`."""
    return allocate(batch.shape, stored_dtype(batch), device).copy_(batch)


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`. NumPy asks the kernel for huge pages, which speeds up the first write."""
    if device.type != "cpu" or not math.prod(shape):
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(*shape)


def allocate_like(tensor: Tensor) -> Tensor:
    return allocate(tensor.shape, tensor.dtype, tensor.device)


def layout(batch: Tensor) -> str:
    """What must agree between all batches that are compared, in words."""
    return LABELS if stored_dtype(batch) == torch.int64 else f"rows of width {math.prod(batch.shape[1:])}"


class Rows:
    """An immutable sequence of rows, held in the batches in which they came."""

    def __init__(self, batches: Iterable[Tensor] = ()) -> None:
        self._list = [batch for batch in batches if len(batch)]
        self._num_batches = len(self._list)
        self._length = sum(map(len, self._list))

    def extended(self, batch: Tensor) -> "Rows":
        """These rows and a non-empty batch, in constant time: the result shares this list and sees more of it."""
        longer = Rows()
        longer._list = self._list if len(self._list) == self._num_batches else self.batches
        longer._list.append(batch)
        longer._num_batches, longer._length = self._num_batches + 1, self._length + len(batch)
        return longer

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.batches,)

    @property
    def batches(self) -> list[Tensor]:
        return self._list[: self._num_batches]

    @property
    def first(self) -> Tensor:
        """The first batch, which stands for all in device, dtype and shape."""
        return self._list[0]

    @property
    def width(self) -> int:
        return math.prod(self.first.shape[1:])

    def to(self, device: torch.device) -> "Rows":
        return Rows(batch.to(device) for batch in self.batches)

    def blocks(self, size: int) -> Iterator[Tensor]:
        """All rows, flattened, in blocks of `size` that do not depend on how they were batched."""
        pieces: list[Tensor] = []
        room = size
        for batch in self.batches:
            rest = batch.reshape(len(batch), -1)
            while len(rest) >= room:
                yield torch.cat([*pieces, rest[:room]]) if pieces else rest[:room]
                pieces, rest, room = [], rest[room:], size
            if len(rest):
                pieces.append(rest)
                room -= len(rest)
        if pieces:
            yield torch.cat(pieces)

    def map(self, function: Callable[[Tensor], Tensor], size: int) -> Tensor:
        """Apply a row-wise `function` to non-empty rows.

        The last block is padded. Matrix products round differently for different shapes, and a row's result
        must not depend on how many rows its rank holds.
        """
        output = None
        for start, block in zip(range(0, len(self), size), self.blocks(size), strict=True):
            count = len(block)
            result = function(block if count == size else torch.cat([block, block[:1].expand(size - count, -1)]))
            if output is None:
                output = allocate((len(self), *result.shape[1:]), result.dtype, result.device)
            output[start : start + count] = result[:count]
        assert output is not None
        return output

    def take(self, positions: Integers) -> Tensor:
        """The flattened rows at ascending `positions`."""
        starts = np.cumsum([0, *map(len, self.batches)])
        bounds = np.searchsorted(positions, starts)
        within = torch.from_numpy(positions - np.repeat(starts[:-1], np.diff(bounds))).to(self.first.device)
        output = allocate((len(positions), self.width), self.first.dtype, self.first.device)
        for batch, low, high in zip(self.batches, bounds[:-1], bounds[1:], strict=True):
            if high > low:
                torch.index_select(batch.reshape(len(batch), -1), 0, within[low:high], out=output[low:high])
        return output
