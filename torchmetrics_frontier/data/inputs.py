"""Turns whole arrays, or lists of texts, into rows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.devices import working_device
from torchmetrics_frontier._runtime.isolation import call_frozen
from torchmetrics_frontier.data.rows import Rows, as_batch, layout, stored_dtype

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


def as_latents(latents: Any) -> Tensor:
    batch = as_batch(latents, "`latents`")
    if len(batch) and not batch.is_floating_point():
        raise TypeError(f"`latents` must be floating, since the prior is continuous; got {batch.dtype}.")
    return batch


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
    columns = sorted(_columns(samples), key=lambda column: not hasattr(column, "ndim"))
    return len(columns[0]) if columns else 0


def _columns(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        return [column for value in batch.values() for column in _columns(value)]
    return [batch] if isinstance(batch, list | tuple) or getattr(batch, "ndim", 0) > 0 else []


def _batches(samples: Any, name: str, size: int) -> Iterator[Any]:
    total = count_samples(samples)

    def cut(batch: Any, part: slice) -> Any:
        if isinstance(batch, Mapping):
            return {key: cut(value, part) for key, value in batch.items()}
        return batch[part] if batch is samples or (_columns(batch) and len(batch) == total) else batch

    with tqdm(total=total, desc=f"Features of `{name}`", unit="sample", delay=3, leave=False) as progress:
        for start in range(0, total, size):
            yield cut(samples, slice(start, start + size))
            progress.update(min(size, total - start))
