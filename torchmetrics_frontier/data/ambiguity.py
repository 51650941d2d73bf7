"""Tells fields from samples, since both come in tuples and lists, and refuses what may be either."""

from collections.abc import Mapping, Sequence, Sized
from numbers import Integral
from typing import Any

from torchmetrics_frontier.data.collation import collates_by_default, is_number
from torchmetrics_frontier.data.fields import Field, picks_from

#: As in (anchor, positive, negative). More items of one kind are no likelier to be fields than samples.
_MOST_ALIKE_FIELDS = 3


def item_has_fields(item: Any, named: Field | None = None) -> bool:
    """A list of numbers is one sample, and so is a tuple of them unless one is `named`."""
    if isinstance(item, tuple):
        return picks_from(item, named) or not all(map(is_number, item))
    return isinstance(item, Mapping) or (isinstance(item, list) and bool(item) and getattr(item[0], "ndim", 0) > 0)


def require_fields(collated: Any, named: Field | None) -> None:
    """A dataset with one number in each field may be a table, of which all but the first column would be lost."""
    if not (isinstance(collated, Mapping) or picks_from(collated, named)) and _look_like_vectors(collated):
        raise ValueError(
            f"Each item has {len(collated)} fields, which may be the columns of one sample. Stack them into one "
            "vector, or name the one that holds the samples, as in `Features.extract(dataset, field=0)`."
        )


def require_batch(batch: Any, loader: Any) -> None:
    """A single vector would pass for a batch of numbers, and a single image for a batch of its channels."""
    if getattr(loader, "batch_sampler", None) is None and (_looks_like_a_row(batch) or _looks_like_an_image(batch)):
        shape = tuple(getattr(batch, "shape", [len(batch)]))
        raise ValueError(
            f"An iterable must yield batches, but one of shape {shape} may be a single sample. Pass the samples as a "
            "list or, if it is a batch, give it a second axis of length 1."
        )


def batch_has_fields(batch: Any, loader: Any, named: Field | None = None) -> bool:
    """Ask it of a loader's first batch, since its last may be too short to tell. It raises if that cannot tell."""
    if not isinstance(batch, tuple | list):
        return isinstance(batch, Mapping)
    if all(isinstance(item, str) or not isinstance(item, Sized) for item in batch):
        return False
    if _are_alike(batch) and not collates_by_default(loader):
        has_fields = _are_fields(batch, getattr(loader, "batch_size", None))
    else:
        has_fields = None if _look_like_vectors(batch) else True
    if has_fields is None and not picks_from(batch, named):
        raise ValueError(
            f"The batch is a list of {len(batch)} items, the first of length {len(batch[0])}, which may be samples, "
            "their columns or fields. Let the loader yield the samples as one tensor: of samples that are lists, it "
            "makes a list of their columns. Or tell the callback that the samples are all of the batch, with "
            "`real=lambda batch: batch`. Only if the first item holds whole samples, pass `real=0`, or `field=0`."
        )
    return has_fields is not False


def _are_alike(batch: Sequence[Any]) -> bool:
    kinds = {(type(item), getattr(item, "ndim", None), getattr(item, "dtype", None)) for item in batch}
    return len(kinds) == 1 and len({tuple(item) for item in batch if isinstance(item, Mapping)}) <= 1


def _are_fields(alike: Sequence[Any], batch_size: int | None) -> bool | None:
    """Of a batch that the user has put together. `None` if it may as well hold samples."""
    are_few = len(alike) <= _MOST_ALIKE_FIELDS
    look_like_samples = _looks_like_an_image(alike[0]) or _look_like_vectors(alike)
    if isinstance(alike, tuple) and are_few and not look_like_samples:
        return True
    if (batch_size == len(alike)) != (batch_size == len(alike[0])):
        return batch_size == len(alike[0])
    if _are_plainly_samples(alike):
        return False
    return True if are_few and not look_like_samples else None


def _are_plainly_samples(batch: Sequence[Any]) -> bool:
    if len({len(item) for item in batch}) > 1:  # fields have one entry for each sample
        return True
    if _looks_like_an_image(batch[0]):  # two shapes may be a small and a large version of grey images
        return len({item.shape for item in batch}) > 2
    return isinstance(batch, list) and isinstance(batch[0], list) and all(map(is_number, batch[0]))


def _look_like_vectors(batch: Sequence[Any]) -> bool:
    """Or like their columns, which is what a loader makes of samples that are lists of numbers."""
    if len(batch) > 2 and all(getattr(item, "shape", ())[1:] == (1,) for item in batch):
        return True
    others = [item for item in batch[1:] if getattr(item, "ndim", None) == 1]
    # One other of integers is likely labels.
    return getattr(batch[0], "ndim", None) == 1 and (len(others) > 1 or any(map(_looks_like_a_row, others)))


def _looks_like_a_row(value: Any) -> bool:
    """Integers in an array or a list are likely labels."""
    if isinstance(value, tuple | list) and value and all(map(is_number, value)):
        return isinstance(value, tuple) or not all(isinstance(number, Integral) for number in value)
    return getattr(value, "ndim", None) == 1 and "float" in str(value.dtype)


def _looks_like_an_image(value: Any) -> bool:
    if getattr(value, "ndim", None) != 3:
        return False
    return len(value) in (1, 3) or (value.shape[2] == 3 and "uint8" in str(value.dtype))
