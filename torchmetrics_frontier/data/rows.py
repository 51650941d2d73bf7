"""Samples as rows: storage in a few large blocks, and block-wise reading."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU, block_size
from torchmetrics_frontier.data.layout import Layout

#: A slab that follows a full one is so many times as large, up to so many bytes. No more is ever held in reserve.
_GROWTH, _MAX_SLAB_BYTES = 8, 2**26
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
#: float32 cannot hold every value of these dtypes, so they are stored in ones that can.
_WIDE_DTYPES = {
    torch.float64: torch.float64,
    torch.int32: torch.int32,
    torch.int64: torch.int64,
    torch.uint32: torch.int64,
    torch.uint64: torch.float64,
}


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`. NumPy asks the kernel for huge pages, which speeds up the first write."""
    if device.type != "cpu" or not math.prod(shape):
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(*shape)


def without_reserve(tensor: Tensor) -> Tensor:
    """Saving a view saves all the memory that it is a part of, so such a one is copied."""
    return tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor


class Form(NamedTuple):
    """What the rows of a slab have in common."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


class Slab:
    """Room for `length` rows, which is filled from the front. The `rows` that are in it never change."""

    def __init__(self, length: int, form: Form) -> None:
        with torch.inference_mode(False):  # or it could not be written to outside that mode
            self._memory = allocate((length, *form.shape), form.dtype, form.device)
        self.form, self.rows = form, self._memory[:0]

    @property
    def is_full(self) -> bool:
        return len(self.rows) == len(self._memory)

    def fill_from(self, batch: Tensor) -> Tensor:
        """Copy as many rows as fit, and return the others."""
        room = self._memory[len(self.rows) :][: len(batch)]
        room.copy_(batch[: len(room)])
        self.rows = self._memory[: len(self.rows) + len(room)]
        return batch[len(room) :]

    def successor(self, at_least: int) -> Slab:
        length = min(_GROWTH * len(self._memory), _MAX_SLAB_BYTES // self._memory[0].nbytes)
        return Slab(max(at_least, length), self.form)


def stored_dtype(batch: Tensor, layout: Layout) -> torch.dtype:
    return torch.int64 if layout.is_labels else _WIDE_DTYPES.get(batch.dtype, torch.float32)


class Rows:
    """An immutable sequence of rows, held in some batches. `nbytes` is their size once stored.

    `groups` has an id for each row, if the user has given any.
    """

    def __init__(
        self, batches: Iterable[Tensor] = (), layout: Layout | None = None, groups: Rows | None = None
    ) -> None:
        self.groups = groups or None
        self.batches = [batch for batch in batches if len(batch)]
        self.layout = layout or (Layout.of(self.first) if self.batches else Layout())
        self.nbytes = sum(batch.numel() * stored_dtype(batch, self.layout).itemsize for batch in self.batches)
        self.nbytes += groups.nbytes if groups else 0
        self._length = sum(map(len, self.batches))
        self._slab: Slab | None = None

    def extended(
        self, other: Rows, name: str = "samples", device: torch.device | None = None, other_name: str = "another"
    ) -> Rows:
        """These rows and then a copy of the `other`, in dtypes that lose nothing and by default on its own device."""
        if not other:
            return self
        layout = self.layout.joined(other.layout, f"a part of `{name}`", other_name) if self else other.layout
        if self and bool(self.groups) != bool(other.groups):
            raise ValueError(f"All of `{name}` need a `group` if any has one, but only some batches have.")
        # The slab is free to use unless other rows have been made from these, and go on in it.
        batches, slab = [*self.batches], self._slab if self._slab and self._slab.rows is self.batches[-1] else None
        for batch in other.arranged(layout).batches:
            form = Form(batch.shape[1:], stored_dtype(batch, layout), device or batch.device)
            while len(batch):
                if slab is None or slab.form != form:
                    slab = Slab(len(batch), form)
                elif slab.is_full:
                    slab = slab.successor(len(batch))
                else:
                    batches.pop()
                batch = slab.fill_from(batch)
                batches.append(slab.rows)
        longer = Rows(batches, layout, other.groups and (self.groups or Rows()).extended(other.groups, name, device))
        longer._slab = slab
        return longer

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, ([without_reserve(batch) for batch in self.batches], self.layout, self.groups)

    @property
    def first(self) -> Tensor:
        """The first batch."""
        return self.batches[0]

    @property
    def device(self) -> torch.device:
        """The CPU if there are no rows."""
        return self.first.device if self.batches else CPU

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def is_wide(self) -> bool:
        """Whether float32 may not hold all values."""
        return not self.layout.is_labels and any(batch.dtype in _WIDE_DTYPES for batch in self.batches)

    def to(self, device: torch.device) -> Rows:
        return Rows((batch.to(device) for batch in self.batches), self.layout, self.groups and self.groups.to(device))

    def arranged(self, layout: Layout) -> Rows:
        """These rows in a `layout` that has been joined with theirs."""
        return Rows((layout.arranged(batch, self.layout) for batch in self.batches), layout, self.groups)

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
        """A copy of the flattened rows at `positions`."""
        device, size = self.device, 4 * block_size(self.width, self.device)
        order, starts = np.argsort(positions), np.cumsum([0, *map(len, self.batches)])
        bounds = np.searchsorted(positions[order], starts)
        within = positions[order] - np.repeat(starts[:-1], np.diff(bounds))
        sources, slots = torch.from_numpy(np.stack([within, order])).to(device)
        output = allocate((len(positions), self.width), self.first.dtype, device)
        for batch, low, high in zip(self.batches, bounds, bounds[1:], strict=False):
            for first in range(low, high, size):
                part = slice(first, min(first + size, high))
                output.index_copy_(0, slots[part], batch.index_select(0, sources[part]).reshape(-1, self.width))
        return output
