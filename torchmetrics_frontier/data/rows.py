"""Samples as rows: storage in batches, and block-wise reading."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.data.layout import Layout

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
_SMALL_BYTES = 2**23
#: float32 cannot hold every value of these dtypes, so they are stored in ones that can.
_WIDE_DTYPES = {
    torch.float64: torch.float64,
    torch.int32: torch.int32,
    torch.int64: torch.int64,
    torch.uint32: torch.int64,
    torch.uint64: torch.float64,
}


def stored_dtype(batch: Tensor, layout: Layout) -> torch.dtype:
    return torch.int64 if layout.is_labels else _WIDE_DTYPES.get(batch.dtype, torch.float32)


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`. NumPy asks the kernel for huge pages, which speeds up the first write."""
    if device.type != "cpu" or not math.prod(shape):
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(*shape)


def allocate_like(tensor: Tensor) -> Tensor:
    return allocate(tensor.shape, tensor.dtype, tensor.device)


class Rows:
    """An immutable sequence of rows, held in the batches in which they came. `nbytes` is their size once stored."""

    def __init__(self, batches: Iterable[Tensor] = (), layout: Layout | None = None) -> None:
        self._list = [batch for batch in batches if len(batch)]
        self._num_batches = len(self._list)
        self._length = sum(map(len, self._list))
        self.layout = layout or (Layout.of(self.first) if self._list else Layout())
        self.nbytes = sum(batch.numel() * stored_dtype(batch, self.layout).itemsize for batch in self._list)

    def extended(self, other: "Rows", name: str = "samples") -> "Rows":
        """These rows and then the `other`, in time for those alone: the result shares this list and sees more of it."""
        if not (self and other):
            return self or other
        longer = Rows(layout=self.layout.joined(other.layout, f"a part of `{name}`", "another"))
        added = other.arranged(longer.layout).batches
        longer._list = self._list if len(self._list) == self._num_batches else self.batches
        longer._list += added
        longer._num_batches, longer._length = len(longer._list), self._length + len(other)
        longer.nbytes = self.nbytes + other.nbytes
        return longer

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.batches, self.layout)

    @property
    def batches(self) -> list[Tensor]:
        return self._list[: self._num_batches]

    @property
    def first(self) -> Tensor:
        """The first batch, which stands for all in its device."""
        return self._list[0]

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def is_wide(self) -> bool:
        """Whether float32 may not hold all values."""
        return not self.layout.is_labels and any(batch.dtype in _WIDE_DTYPES for batch in self.batches)

    def to(self, device: torch.device) -> "Rows":
        return Rows((batch.to(device) for batch in self.batches), self.layout)

    def copied(self, device: torch.device | None = None) -> "Rows":
        """A compact copy in dtypes that lose nothing, by default on the same device."""
        copies = (allocate(b.shape, stored_dtype(b, self.layout), device or b.device).copy_(b) for b in self.batches)
        return Rows(copies, self.layout)

    def compacted(self) -> "Rows":
        """The same rows, with the last small batches joined, so that only a few are ever small.

        Each small block that stays allocated between the large ones of an extractor keeps the heap from reusing those.
        """
        batches = self.batches
        while len(batches) > 1:
            before, last = batches[-2:]
            is_alike = (before.dtype, before.shape[1:]) == (last.dtype, last.shape[1:])
            if not is_alike or len(before) > 2 * len(last) or before.nbytes > _SMALL_BYTES:
                break
            batches[-2:] = [torch.cat([before, last])]
        return Rows(batches, self.layout)

    def arranged(self, layout: Layout) -> "Rows":
        """These rows in a `layout` that has been joined with theirs."""
        return Rows((layout.arranged(batch, self.layout) for batch in self.batches), layout)

    def as_tensor(self) -> Tensor:
        """All rows in one tensor of shape (n, ...), in a dtype that holds them."""
        shape = (self.width,) if self.layout.condition else self.layout.shape
        batches = [batch.reshape(len(batch), *shape) for batch in self.batches]
        if len({batch.dtype for batch in batches}) > 1:
            dtype = torch.float64 if any(batch.is_floating_point() for batch in batches) else torch.int64
            batches = [batch.to(dtype) for batch in batches]
        return torch.cat(batches) if batches else torch.empty(0, dtype=torch.float32)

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
        """The flattened rows at `positions`."""
        starts, order = np.cumsum([0, *map(len, self.batches)]), np.argsort(positions, kind="stable")
        bounds, is_ascending = np.searchsorted(positions[order], starts), bool((np.diff(positions) >= 0).all())
        within = positions[order] - np.repeat(starts[:-1], np.diff(bounds))
        sources, slots = torch.from_numpy(np.stack([within, order])).to(self.first.device)
        output = allocate((len(positions), self.width), self.first.dtype, self.first.device)
        for batch, low, high in zip(self.batches, bounds[:-1], bounds[1:], strict=True):
            flat = batch.reshape(len(batch), -1)
            if is_ascending and high > low:
                torch.index_select(flat, 0, sources[low:high], out=output[low:high])
            elif high > low:
                output.index_copy_(0, slots[low:high], flat.index_select(0, sources[low:high]))
        return output
