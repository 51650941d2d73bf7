"""Batches as users have them, before any extractor: counts and cuts them, and finds their samples."""

import hashlib
from collections.abc import Callable, Mapping, Sized
from operator import itemgetter
from typing import Any

from torch.utils.data import default_collate

from torchmetrics_frontier.data.pictures import is_pil

Finder = Callable[[Any], Any]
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

    def cut(batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return {key: cut(value) for key, value in batch.items()}
        return batch[part] if batch is samples or (fields_of(batch) and len(batch) == total) else batch

    return cut(samples)


def digest(batch: Any) -> str:
    """Equal for batches of equal contents, as far as those are of a known kind."""
    if isinstance(batch, Mapping | list | tuple):
        parts = map(digest, batch.values() if isinstance(batch, Mapping) else batch)
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()
    if is_pil(batch):
        return hashlib.sha256(batch.tobytes()).hexdigest()
    if hasattr(batch, "flatten"):
        values = batch.flatten()
        return str(values[:: 1 + len(values) // _DIGESTED_VALUES].tolist())
    return ascii(batch) if isinstance(batch, str | int | float) else ""


def finder_for(batch: Any, loader: Any) -> Finder:
    """Judged by a loader's first batch, since its last may be too short to tell."""
    is_fields = isinstance(batch, tuple | list) and not _holds_samples(batch, loader)
    return itemgetter(0) if is_fields else _whole


def _whole(batch: Any) -> Any:
    return batch


def _holds_samples(batch: list[Any] | tuple[Any, ...], loader: Any) -> bool:
    """Whether the items are samples, and not fields such as (images, labels)."""
    if all(isinstance(item, str) or not isinstance(item, Sized) for item in batch):
        return True
    kinds = {(type(item), getattr(item, "ndim", None), getattr(item, "dtype", None)) for item in batch}
    keys = {tuple(item) for item in batch if isinstance(item, Mapping)}
    if len(kinds) > 1 or len(keys) > 1 or getattr(loader, "collate_fn", None) is default_collate:
        return False
    size = getattr(loader, "batch_size", None)
    if (size == len(batch)) != (size == len(batch[0])):
        return bool(size == len(batch))
    if len({len(item) for item in batch}) > 1:  # fields have one entry for each sample
        return True
    if getattr(batch[0], "ndim", None) != 3 or len(batch[0]) not in (1, 3):
        return False
    if len({item.shape for item in batch}) > 2:  # two may be a small and a large version of grey images
        return True
    raise ValueError(
        f"The batch is a list of {len(batch)} tensors of shapes {[tuple(item.shape) for item in batch[:3]]}, which may "
        "be images or fields. Give the callback `real=lambda batch: batch` if each is a sample, or `real=0` if the "
        "first holds them. Elsewhere, let the loader stack them or yield the samples alone."
    )
