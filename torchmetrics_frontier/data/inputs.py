"""The one door for samples. Classes, functions and the callback all turn what users give them into rows here."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor
from tqdm.auto import tqdm

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.devices import working_device
from torchmetrics_frontier._runtime.isolation import call_frozen
from torchmetrics_frontier.data.arrays import as_batch, column_names, is_numeric_array, is_table
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Rows

Feature = Callable[[Any], Any]


def read(data: Any, name: str) -> Rows:
    """The rows of an array or a table, which share its memory where they can."""
    batch = as_batch(data, name)
    return Rows([batch], Layout.of(batch, column_names(data)))


def extract(samples: Any, feature: Feature | None, name: str) -> Rows:
    """The features of one batch. An empty batch never reaches the extractor."""
    if feature is None:
        return read(samples, f"`{name}`")
    if hasattr(samples, "__len__") and count_samples(samples) == 0:
        return Rows()
    samples = as_batch(samples, f"`{name}`") if is_numeric_array(samples) else samples
    counts = _possible_counts(samples)
    rows = read(call_frozen(feature, samples), "The output of `feature`")
    if counts and len(rows) not in counts:
        raise ValueError(
            f"`feature` must return one row for each sample, but for a batch of {counts[0]} it returned shape "
            f"{(len(rows), *rows.layout.shape)}. Keep the first dimension, and pool or flatten a sample's parts."
        )
    return rows


def as_rows(samples: Any, name: str, feature: Feature | None = None, batch_size: int = 256) -> Rows:
    """The features of a whole set of samples, extracted in batches."""
    arguments.optional_callable("feature", feature)
    arguments.integer("batch_size", batch_size, 1, 2**31)
    if feature is None:
        return extract(samples, None, name)
    rows = Rows()
    for part in _batches(samples, name, batch_size):
        # An extractor may return a view of a buffer that it reuses.
        rows = rows.extended(extract(part, feature, name).copied())
    return rows


def as_numbers(rows: Rows) -> Rows:
    """Rows of one value each, if they look like labels."""
    if not rows.layout.is_labels:
        return rows
    return Rows(batch.to(working_device(batch.device)).double() for batch in rows.batches)


def as_pairs(samples: Rows, latents: Any) -> dict[str, Rows]:
    """GILBO's two streams."""
    given = read(latents, "`latents`")
    if given and not given.first.is_floating_point():
        raise TypeError(f"`latents` must be floating, since the prior is continuous; got {given.first.dtype}.")
    check_pairing(len(samples), len(given))
    return {"samples": as_numbers(samples), "latents": Rows((batch.float() for batch in given.batches), given.layout)}


def check_pairing(num_samples: int, num_latents: int) -> None:
    if num_samples != num_latents:
        raise ValueError(f"Each sample needs its latent, got {num_samples} samples and {num_latents} latents.")


def count_samples(samples: Any) -> int:
    """The length of a batch. That of a dict is that of its first tensor, or else of its first list."""
    if isinstance(samples, str):
        raise TypeError("Samples must be a list of strings, got one string.")
    if not isinstance(samples, Mapping):
        return len(samples)
    # Tensors come first, since collation turns a sample's list into a list of another length than the batch.
    fields = sorted(_fields(samples), key=lambda field: not hasattr(field, "ndim"))
    return len(fields[0]) if fields else 0


def _possible_counts(samples: Any) -> list[int]:
    """How many samples a batch may hold, the likeliest first. Nothing is known of an object of the user's own."""
    if isinstance(samples, Mapping):
        return [count_samples(samples), *map(len, _fields(samples))]
    if isinstance(samples, list | tuple):  # of samples, or of fields such as (images, masks)
        return [len(samples), *map(len, _fields(samples[0]))]
    return [len(samples)] if isinstance(samples, Tensor | np.ndarray) or is_table(samples) else []


def _fields(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        return [field for value in batch.values() for field in _fields(value)]
    return [batch] if isinstance(batch, list | tuple) or getattr(batch, "ndim", 0) > 0 else []


def _batches(samples: Any, name: str, size: int) -> Iterator[Any]:
    total = count_samples(samples)

    def cut(batch: Any, part: slice) -> Any:
        if isinstance(batch, Mapping):
            return {key: cut(value, part) for key, value in batch.items()}
        return batch[part] if batch is samples or (_fields(batch) and len(batch) == total) else batch

    # `disable=None` draws no bar into a file.
    with tqdm(total=total, desc=f"Features of `{name}`", unit="sample", delay=3, leave=False, disable=None) as progress:
        for start in range(0, total, size):
            yield cut(samples, slice(start, start + size))
            progress.update(min(size, total - start))
