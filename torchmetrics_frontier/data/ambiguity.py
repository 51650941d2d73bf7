"""Tells fields from samples, since both come in tuples and lists, and refuses what may be either."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

from torch.utils.data import default_collate

from torchmetrics_frontier.data.fields import Field, is_number, picks_from


def item_has_fields(item: Any, named: Field | None = None) -> bool:
    """A list of numbers is one sample, and so is a tuple of them unless one is `named`."""
    if isinstance(item, tuple):
        return picks_from(item, named) or not all(map(is_number, item))
    return isinstance(item, Mapping) or (isinstance(item, list) and bool(item) and getattr(item[0], "ndim", 0) > 0)


def require_fields(collated: Any, named: Field | None) -> None:
    """A dataset with one number in each field may be a table, of which all but the first column would be lost."""
    if not (isinstance(collated, Mapping) or picks_from(collated, named)) and _look_like_vectors(collated):
        raise ValueError(
            f"Each item has {len(collated)} fields of one value, which may be the columns of one sample. Stack them "
            "into one vector, or give the index of the one that holds the samples as `field=`, or to the callback as "
            "`real=`."
        )


def require_batch(batch: Any, loader: Any) -> None:
    """Single vectors would pass for batches of numbers."""
    if getattr(loader, "batch_sampler", None) is None and _is_floating_vector(batch):
        raise ValueError(
            f"An iterable must yield batches, but one of shape {tuple(batch.shape)} may be a single sample. Stack the "
            "samples or, if each is one number, give the batches the shape (n, 1)."
        )


def batch_has_fields(batch: Any, loader: Any, named: Field | None = None) -> bool:
    """Ask it of a loader's first batch, since its last may be too short to tell. It raises if that cannot tell."""
    if not isinstance(batch, tuple | list):
        return isinstance(batch, Mapping)
    if all(isinstance(item, str) or not isinstance(item, Sized) for item in batch):
        return False
    kinds = {(type(item), getattr(item, "ndim", None), getattr(item, "dtype", None)) for item in batch}
    are_alike = len(kinds) == 1 and len({tuple(item) for item in batch if isinstance(item, Mapping)}) <= 1
    is_unsure = _look_like_vectors(batch)
    if are_alike and getattr(loader, "collate_fn", None) is not default_collate:
        size = getattr(loader, "batch_size", None)
        if (size == len(batch)) != (size == len(batch[0])):
            return bool(size == len(batch[0]))
        if _are_plainly_samples(batch):
            return False
        is_unsure |= _look_like_images(batch)
    if is_unsure and not picks_from(batch, named):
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
    return isinstance(batch, list) and isinstance(batch[0], list) and all(map(is_number, batch[0]))


def _look_like_images(batch: Sequence[Any]) -> bool:
    return getattr(batch[0], "ndim", None) == 3 and len(batch[0]) in (1, 3)


def _look_like_vectors(batch: Sequence[Any]) -> bool:
    """Or like their columns, which is what a loader makes of samples that are lists of numbers."""
    if len(batch) == 2:  # one of integers is likely labels
        return all(map(_is_floating_vector, batch))
    return len(batch) > 2 and all(getattr(item, "ndim", None) == 1 for item in batch)


def _is_floating_vector(value: Any) -> bool:
    return getattr(value, "ndim", None) == 1 and "float" in str(value.dtype)
