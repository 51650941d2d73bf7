"""Memory for many rows. Large blocks are much faster to fill than many small ones, and leave the heap in one piece."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

#: A slab that follows a full one is so many times as large, up to so many bytes. No more is ever held in reserve.
_GROWTH, _MAX_SLAB_BYTES = 8, 2**26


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

    def successor(self, at_least: int) -> "Slab":
        length = min(_GROWTH * len(self._memory), _MAX_SLAB_BYTES // self._memory[0].nbytes)
        return Slab(max(at_least, length), self.form)
