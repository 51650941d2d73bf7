"""Turns whole arrays, or lists of texts, into rows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from torchmetrics_frontier import arguments
from torchmetrics_frontier.isolation import call_frozen
from torchmetrics_frontier.rows import Rows, as_batch, layout, stored_dtype, working_device

Feature = Callable[[Any], Any]


def extract(samples: Any, feature: Feature | None, name: str) -> Tensor:
    """The features of one batch. An empty batch never reaches the extractor."""
    if feature is None:
        return as_batch(samples, f"`{name}`")
    if hasattr(samples, "__len__") and count_samples(samples) == 0:
        return torch.empty(0)
    if isinstance(samples, np.ndarray) and samples.dtype.kind in "biuf":
        samples = as_batch(samples, f"`{name}`")
    return as_batch(call_frozen(feature, samples), "The output of `feature`")


def as_rows(samples: Any, name: str, feature: Feature | None = None, batch_size: int = 256) -> Rows:
    """Rows that share memory with `samples` where they can. Extraction runs in batches."""
    arguments.optional_callable("feature", feature)
    arguments.integer("batch_size", batch_size, 1, 2**31)
    batches = []
    for part in [samples] if feature is None else _batches(samples, name, batch_size):
        batch = extract(part, feature, name)
        # An extractor may return a view of a buffer that it reuses.
        batches.append(batch.to(working_device(batch.device), stored_dtype(batch), copy=feature is not None))
        if layout(batch) != layout(batches[0]):
            raise ValueError(f"`feature` returned {layout(batches[0])} for one batch and {layout(batch)} for another.")
    return Rows(batches)


def _batches(samples: Any, name: str, size: int) -> Iterator[Any]:
    total = count_samples(samples)
    with tqdm(total=total, desc=f"Features of `{name}`", unit="sample", delay=3, leave=False) as progress:
        for start in range(0, total, size):
            part = slice(start, start + size)
            yield (
                {key: value[part] for key, value in samples.items()} if isinstance(samples, Mapping) else samples[part]
            )
            progress.update(min(size, total - start))


def count_samples(samples: Any) -> int:
    if isinstance(samples, str):
        raise TypeError("Samples must be a list of strings, got one string.")
    if isinstance(samples, Mapping):
        return max(
            (len(value) for value in samples.values() if getattr(value, "ndim", hasattr(value, "__len__"))), default=0
        )
    return len(samples)
