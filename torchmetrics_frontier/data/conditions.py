"""A sample and its condition as one row, so that they stay together on every rank and in every subset."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import working_device
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Rows


def extract_conditions(condition: Any, feature: Feature | None, name: str) -> Rows:
    try:
        return extract(condition, feature, name)
    except TypeError as error:
        if feature is not None:
            raise
        raise TypeError(
            f"`{name}` must hold an integer label or a vector for each sample, got {type(condition).__name__}. "
            "Use `condition_feature=` to map anything else to vectors."
        ) from error


def are_labels(condition: Any) -> bool:
    """Whether this is one integer for each sample."""
    if isinstance(condition, list | tuple):
        return not isinstance(condition, torch.Size) and all(map(_is_integer, condition))
    if not hasattr(condition, "dtype") or not hasattr(condition, "shape") or condition.shape[1:] not in ((), (1,)):
        return False
    is_integer = not condition.is_floating_point() if isinstance(condition, Tensor) else condition.dtype.kind in "biu"
    return is_integer and len(condition.shape) > 0


def _is_integer(item: Any) -> bool:
    return isinstance(item, int) or (getattr(item, "ndim", None) == 0 and are_labels(item.reshape(1)))


def with_conditions(samples: Rows, conditions: Rows) -> Rows:
    if len(samples) != len(conditions):
        raise ValueError(
            f"Each sample needs its condition, got {len(samples)} samples and {len(conditions)} conditions."
        )
    if not samples:
        return samples
    if samples.layout.is_labels:
        raise ValueError("Samples that are category labels take no `condition`. Pass them as one-hot rows.")
    values, layout = conditions.as_tensor(), conditions.layout
    if are_labels(values):
        # A label's four 16-bit words are exact in any floating row.
        values, layout = values.long().reshape(-1, 1).contiguous().view(torch.int16), Layout(is_labels=True)
    dtype = torch.float64 if samples.is_wide or (conditions.is_wide and not layout.is_labels) else torch.float32
    device = working_device(samples.device) if dtype == torch.float64 else samples.device
    parts = [part.reshape(len(part), -1) for part in (samples.as_tensor(), values)]
    # Cast first where that narrows, since the device may lack float64.
    joined = torch.cat(
        [part.to(device).to(dtype) if dtype == torch.float64 else part.to(dtype).to(device) for part in parts], 1
    )
    return Rows([joined], replace(samples.layout, condition=layout), samples.groups)


def samples_of(rows: Rows) -> Rows:
    layout = replace(rows.layout, condition=None)
    if rows.layout.condition is None:
        return rows
    return Rows((batch[:, : layout.width].reshape(len(batch), *layout.shape) for batch in rows.batches), layout)


def conditions_of(rows: Rows) -> Rows:
    """Labels or vectors, or no rows."""
    layout = rows.layout.condition
    if layout is None:
        return Rows()
    tails = (batch[:, rows.layout.sample_width :] for batch in rows.batches)
    return Rows((as_labels(t) if layout.is_labels else t.reshape(len(t), *layout.shape) for t in tails), layout)


def as_labels(words: Tensor) -> Tensor:
    return words.to(torch.int16).flatten().view(torch.int64)
