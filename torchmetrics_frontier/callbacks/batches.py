"""Finds the real samples in a loader's batches."""

from collections.abc import Callable, Mapping, Sized
from operator import itemgetter
from typing import Any

from torch.utils.data import default_collate

Finder = Callable[[Any], Any]


def finder_for(batch: Any, loader: Any) -> Finder:
    """Judged by a loader's first batch, since its last may be too short to tell."""
    is_fields = isinstance(batch, tuple | list) and not _holds_samples(batch, loader)
    return itemgetter(0) if is_fields else _whole


def loader_at(loaders: Any, index: int) -> Any:
    """Of whatever the trainer was given as its validation or test loaders."""
    if isinstance(loaders, Mapping):
        loaders = list(loaders.values())
    return loaders[index] if isinstance(loaders, list | tuple) else loaders


def _whole(batch: Any) -> Any:
    return batch


def _holds_samples(batch: list[Any] | tuple[Any, ...], loader: Any) -> bool:
    """Whether the items are samples, and not fields such as (images, labels)."""
    if all(isinstance(item, str) or not isinstance(item, Sized) for item in batch):
        return True
    kinds = {(type(item), getattr(item, "ndim", None), getattr(item, "dtype", None)) for item in batch}
    if len(kinds) > 1 or getattr(loader, "collate_fn", None) is default_collate:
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
        "be images or fields. Pass `real=lambda batch: batch` if each is a sample, or `real=0` if the first holds them."
    )
