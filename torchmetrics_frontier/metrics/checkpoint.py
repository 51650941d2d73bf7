"""The saved form of a state: plain tensors, so that it loads with `weights_only=True`.

Format 2 has `format_version`, and for each stream `<name>` (its rows), `<name>_status` (whether it was fed, and its
age), `<name>_origins` (one row per `Origin`) and `<name>_about` (its `columns` and `extractor`, as bytes of JSON).
Format 1 lacks the last, and its rows are float32 or labels.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.metrics.state import Origin, Stream

FORMAT_VERSION = 2


def keys(names: Iterable[str]) -> list[str]:
    return ["format_version", *(name + suffix for name in names for suffix in ("", "_status", "_origins", "_about"))]


def save(streams: Mapping[str, Stream], rank: int, world_size: int) -> dict[str, Tensor]:
    """One rank's streams. If there are other ranks, they are marked as a part of the whole."""
    saved = {"format_version": torch.tensor(FORMAT_VERSION)}
    for name, stream in streams.items():
        origins = sorted(stream.origins)
        if world_size > 1:
            origins.append(Origin(origins[-1].generation + 1 if origins else 0, rank, world_size, len(stream.rows)))
        saved[name] = stream.rows.as_tensor()
        saved[f"{name}_status"] = torch.tensor([stream.was_fed, stream.age], dtype=torch.int64)
        saved[f"{name}_origins"] = torch.tensor(origins, dtype=torch.int64).reshape(-1, len(Origin._fields))
        saved[f"{name}_about"] = _encoded(stream.rows.layout)
    return saved


def load(saved: Mapping[str, Any], names: Sequence[str]) -> dict[str, Stream]:
    """The streams of a saved state, on the CPU."""
    version = int(saved.get("format_version", FORMAT_VERSION))
    if version == 1:
        saved = {**saved, **{f"{name}_about": _encoded(Layout()) for name in names}}
    elif version != FORMAT_VERSION:
        raise ValueError(
            f"This metric state has format version {version}, but this release of torchmetrics_frontier reads only "
            f"versions up to {FORMAT_VERSION}. Upgrade the package to load it."
        )
    absent = [key for key in keys(names) if key not in saved]
    if absent:
        raise ValueError(f"This metric state lacks {absent}. It is incomplete, or from another kind of metric.")
    streams = {}
    for name in names:
        was_fed, age = saved[f"{name}_status"].tolist()
        origins = frozenset(Origin(*origin) for origin in saved[f"{name}_origins"].tolist())
        layout = Layout.of(saved[name]).annotated(json.loads(bytes(saved[f"{name}_about"].tolist())))
        streams[name] = Stream(Rows([saved[name].detach()], layout).copied(CPU), bool(was_fed), age, origins)
    return streams


def _encoded(layout: Layout) -> Tensor:
    return torch.tensor(list(json.dumps(layout.annotations()).encode()), dtype=torch.uint8)
