"""Batches as users have them, before any extractor: counts, cuts and compares them."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from torchmetrics_frontier.data.pictures import is_pil

_DIGESTED_VALUES = 4093


def count_samples(samples: Any) -> int:
    """The length of a batch. That of a dict is that of its first tensor, or else of its first list."""
    if isinstance(samples, str):
        raise TypeError("Samples must be a list of strings, got one string.")
    if not isinstance(samples, Mapping):
        return len(samples)
    # Tensors come first, since collation turns a sample's list into a list of another length than the batch.
    fields = sorted(fields_of(samples), key=lambda field: not hasattr(field, "ndim"))
    return len(fields[0]) if fields else 0


def fields_of(batch: Any) -> list[Any]:
    """The tensors and lists in a dict, at any depth, or else the batch itself if it is one."""
    if isinstance(batch, Mapping):
        return [field for value in batch.values() for field in fields_of(value)]
    return [batch] if isinstance(batch, list | tuple) or getattr(batch, "ndim", 0) > 0 else []


def take(samples: Any, part: slice) -> Any:
    """Of a dict, only the fields with one entry for each sample are cut."""
    total = count_samples(samples)

    def inside(batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return {key: inside(value) for key, value in batch.items()}
        return batch[part] if batch is samples or (fields_of(batch) and len(batch) == total) else batch

    return inside(samples)


def cut(samples: Any, size: int) -> Iterator[Any]:
    """In batches of at most `size`. An object of the user's own stays whole."""
    total = count_samples(samples)
    if total <= size or not fields_of(samples):
        return iter([samples])
    return (take(samples, slice(start, start + size)) for start in range(0, total, size))


def digest(batch: Any) -> str:
    """Equal for batches of equal contents."""
    if isinstance(batch, Mapping | list | tuple):
        parts = map(digest, batch.values() if isinstance(batch, Mapping) else batch)
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()
    if is_pil(batch):
        return hashlib.sha256(batch.tobytes()).hexdigest()
    if isinstance(batch, Tensor) or hasattr(batch, "__array__"):
        values = (batch if isinstance(batch, Tensor) else np.asarray(batch)).flatten()
        return str(values[:: 1 + len(values) // _DIGESTED_VALUES].tolist())
    return ascii(batch)
