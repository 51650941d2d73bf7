"""The saved form of a state: plain tensors, so that it loads with `weights_only=True`.

Format 1 has `format_version`, and for each stream `<name>` (its rows), `<name>_status` (whether it was fed, and its
age) and `<name>_origins` (one row per `Origin`).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.rows import Rows, compact_copy
from torchmetrics_frontier.metrics.state import Origin, Stream

FORMAT_VERSION = 1


def keys(names: Iterable[str]) -> list[str]:
    return ["format_version", *(name + suffix for name in names for suffix in ("", "_status", "_origins"))]


def save(streams: Mapping[str, Stream], rank: int, world_size: int) -> dict[str, Tensor]:
    """One rank's streams. If there are other ranks, they are marked as a part of the whole."""
    saved = {"format_version": torch.tensor(FORMAT_VERSION)}
    for name, stream in streams.items():
        origins = sorted(stream.origins)
        if world_size > 1:
            origins.append(Origin(origins[-1].generation + 1 if origins else 0, rank, world_size, len(stream.rows)))
        batches = [batch.reshape(-1, *stream.rows.first.shape[1:]) for batch in stream.rows.batches]
        saved[name] = torch.cat(batches) if batches else torch.empty(0, dtype=torch.float32)
        saved[f"{name}_status"] = torch.tensor([stream.was_fed, stream.age], dtype=torch.int64)
        saved[f"{name}_origins"] = torch.tensor(origins, dtype=torch.int64).reshape(-1, len(Origin._fields))
    return saved


def load(saved: Mapping[str, Any], names: Iterable[str]) -> dict[str, Stream]:
    """The streams of a saved state, on the CPU."""
    version = int(saved.get("format_version", FORMAT_VERSION))
    if version != FORMAT_VERSION:
        raise ValueError(
            f"This metric state has format version {version}, but this release of torchmetrics_frontier reads only "
            f"version {FORMAT_VERSION}. Upgrade the package to load it."
        )
    absent = [key for key in keys(names) if key not in saved]
    if absent:
        raise ValueError(f"This metric state lacks {absent}. It is incomplete, or from another kind of metric.")
    streams = {}
    for name in names:
        was_fed, age = saved[f"{name}_status"].tolist()
        origins = frozenset(Origin(*origin) for origin in saved[f"{name}_origins"].tolist())
        streams[name] = Stream(Rows([compact_copy(saved[name], CPU)]), bool(was_fed), age, origins)
    return streams
