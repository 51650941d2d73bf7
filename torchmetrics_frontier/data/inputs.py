"""The one door for samples. Classes, functions and the callback all turn what users give them into rows here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from torchmetrics_frontier._runtime.devices import working_device
from torchmetrics_frontier._runtime.isolation import call_frozen
from torchmetrics_frontier.data.arrays import as_batch, column_names, is_numeric_array, is_table
from torchmetrics_frontier.data.batches import count_samples, fields_of
from torchmetrics_frontier.data.extracted import Extracted
from torchmetrics_frontier.data.layout import PIXELS, Description, Layout
from torchmetrics_frontier.data.pictures import Pictures, is_pil
from torchmetrics_frontier.data.rows import Rows

Feature = Callable[[Any], Any]


def read(data: Any, name: str) -> Rows:
    """The rows of an array or a table, which share its memory where they can."""
    batch = as_batch(data, name)
    return Rows([batch], Layout.of(batch, column_names(data)))


def extract(samples: Any, feature: Feature | None, name: str) -> Rows:
    """The features of one batch. An empty batch never reaches the extractor."""
    if isinstance(samples, Extracted):
        return samples.as_rows()
    description = Description.of(feature)
    if feature is None and isinstance(samples, list) and samples and is_pil(samples[0]):
        samples = Pictures(samples)
    if isinstance(samples, Pictures) and not (description.is_built_in or description == PIXELS):
        rows = Rows()
        for images, first in samples.as_tensors():
            rows = rows.extended(extract(images, feature, name), name, other_name=first)
        return Rows(rows.batches, replace(rows.layout, extractor=PIXELS)) if feature is None else rows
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
    return Rows(rows.batches, replace(rows.layout, extractor=description))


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


def _possible_counts(samples: Any) -> list[int]:
    """How many samples a batch may hold, the likeliest first. Nothing is known of an object of the user's own."""
    if isinstance(samples, Mapping):
        return [count_samples(samples), *map(len, fields_of(samples))]
    if isinstance(samples, list | tuple):  # of samples, or of fields such as (images, masks)
        return [len(samples), *map(len, fields_of(samples[0]))]
    return [len(samples)] if isinstance(samples, Tensor | np.ndarray) or is_table(samples) else []
