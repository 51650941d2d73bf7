"""A metric's state as an immutable value, and its saved form: plain tensors that load with `weights_only=True`.

Every change makes a new `State`. So a failed call changes nothing, members of a collection can share one state
without counting a batch twice, and a result cached on a state can never be stale.

Format 3 has `format_version`, and for each stream `<name>` (its rows), `<name>_status` (whether it was fed, and its
age), `<name>_origins` (one row per `Origin`) and `<name>_about` (its `columns` and `extractor`, as bytes of JSON).
Rows with conditions add `<name>_condition` and `<name>_condition_about`, and rows with ids `<name>_group`. Format 2
has no ids. Format 1 has no descriptions or conditions either, and its rows are float32 or labels.
"""

import json
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.conditions import conditions_of, samples_of, with_conditions
from torchmetrics_frontier.data.groups import with_groups
from torchmetrics_frontier.data.inputs import read
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Rows, without_reserve

FORMAT_VERSION = 3
_REQUIRED, _OPTIONAL = ("", "_status", "_origins", "_about"), ("_condition", "_condition_about", "_group")


class Origin(NamedTuple):
    """Restored rows were saved by one of several ranks. `generation` tells successive saves of the same rows apart."""

    generation: int
    rank: int
    world_size: int
    num_rows: int


def absent_ranks(origins: Iterable[Origin]) -> list[int]:
    """The ranks whose share of a saved state was not restored anywhere."""
    saves: dict[tuple[int, int], list[Origin]] = {}
    for origin in origins:
        saves.setdefault((origin.generation, origin.world_size), []).append(origin)
    absent: set[int] = set()
    for (_, world_size), parts in saves.items():
        if any(part.num_rows for part in parts):
            absent |= set(range(world_size)) - {part.rank for part in parts}
    return sorted(absent)


@dataclass(frozen=True)
class Stream:
    """The rows of one kind, such as the real side. `age` counts the resets that they were kept over."""

    rows: Rows = field(default_factory=Rows)
    was_fed: bool = False
    age: int = 0
    origins: frozenset[Origin] = frozenset()

    def appended(self, batch: Rows, name: str, device: torch.device) -> Stream:
        """Add a copy of a batch. The first one after a reset replaces the rows that were kept."""
        if not batch:
            return replace(self, was_fed=True)
        base = Stream() if self.age else self
        return Stream(base.rows.extended(batch, name, device), True, 0, base.origins)

    def kept(self) -> Stream:
        return replace(self, age=self.age + 1) if self.rows or self.origins else Stream()

    def merged(self, other: Stream) -> Stream:
        """The rows of both, except that newer rows replace kept ones."""
        if self.rows and other.rows and self.age != other.age:
            return self if self.age < other.age else other
        rows, age = (self.rows.extended(other.rows), self.age) if self.rows else (other.rows, other.age)
        return Stream(rows, self.was_fed or other.was_fed, age, self.origins | other.origins)


@dataclass(frozen=True, eq=False)
class State:
    """Named streams. `version` is unique to this content, and `parent` is the version that it was made from."""

    streams: Mapping[str, Stream]
    version: bytes = b""
    parent: bytes = b""
    cache: dict[Hashable, tuple[list[bytes], Any]] = field(default_factory=dict)

    def changed(self, streams: Mapping[str, Stream]) -> State:
        merged = {**self.streams, **streams}
        is_blank = not any(stream.was_fed or stream.origins for stream in merged.values())
        return State(merged) if is_blank else State(merged, os.urandom(16), self.version)

    def to(self, device: torch.device) -> State:
        streams = {name: replace(stream, rows=stream.rows.to(device)) for name, stream in self.streams.items()}
        return State(streams, self.version, self.parent)

    @property
    def device(self) -> torch.device | None:
        return next((stream.rows.device for stream in self.streams.values() if stream.rows), None)

    def clear(self) -> None:
        """`Metric.reset` calls this on list states. Others may share this state, so it is replaced instead."""

    def __deepcopy__(self, memo: dict[int, Any]) -> State:
        return State(self.streams, self.version, self.parent, dict(self.cache))

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.streams, self.version, self.parent)


def keys(names: Iterable[str], suffixes: Sequence[str] = _REQUIRED + _OPTIONAL) -> list[str]:
    return ["format_version", *(name + suffix for name in names for suffix in suffixes)]


def save(streams: Mapping[str, Stream], rank: int, world_size: int) -> dict[str, Tensor]:
    """One rank's streams. If there are other ranks, they are marked as a part of the whole."""
    saved = {"format_version": torch.tensor(FORMAT_VERSION)}
    for name, stream in streams.items():
        origins = sorted(stream.origins)
        if world_size > 1:
            origins.append(Origin(origins[-1].generation + 1 if origins else 0, rank, world_size, len(stream.rows)))
        saved |= _saved_rows(name, samples_of(stream.rows))
        if conditions := conditions_of(stream.rows):
            saved |= _saved_rows(f"{name}_condition", conditions)
        if stream.rows.groups:
            saved[f"{name}_group"] = stream.rows.groups.as_tensor()
        saved[f"{name}_status"] = torch.tensor([stream.was_fed, stream.age], dtype=torch.int64)
        saved[f"{name}_origins"] = torch.tensor(origins, dtype=torch.int64).reshape(-1, len(Origin._fields))
    return saved


def load(saved: Mapping[str, Any], names: Sequence[str]) -> dict[str, Stream]:
    """The streams of a saved state, on the CPU."""
    version = int(saved.get("format_version", FORMAT_VERSION))
    if version == 1:
        saved = {**saved, **{f"{name}_about": _encoded(Layout()) for name in names}}
    elif version not in (2, FORMAT_VERSION):
        raise ValueError(
            f"This metric state has format version {version}, but this release of torchmetrics_frontier reads only "
            f"versions up to {FORMAT_VERSION}. Upgrade the package to load it."
        )
    absent = [key for key in keys(names, _REQUIRED) if key not in saved]
    if absent:
        raise ValueError(f"This metric state lacks {absent}. It is incomplete, or from another kind of metric.")
    streams = {}
    for name in names:
        was_fed, age = saved[f"{name}_status"].tolist()
        origins = frozenset(Origin(*origin) for origin in saved[f"{name}_origins"].tolist())
        rows = _loaded_rows(name, saved)
        if f"{name}_condition" in saved:
            rows = with_conditions(rows, _loaded_rows(f"{name}_condition", saved))
        rows = _with_copied_ids(rows, [saved[f"{name}_group"]] if f"{name}_group" in saved else [])
        streams[name] = Stream(rows, bool(was_fed), age, origins)
    return streams


def as_lists(streams: Mapping[str, Stream]) -> dict[str, list[Tensor]]:
    """For `metric_state`: the batches under the same keys, and an `_about` only if it has something to say."""
    lists = {}
    for name, stream in streams.items():
        conditions = {f"{name}_condition": conditions_of(stream.rows)} if stream.rows.layout.condition else {}
        for key, rows in {name: samples_of(stream.rows), **conditions}.items():
            lists[key] = [without_reserve(batch) for batch in rows.batches]
            if rows.layout.columns or rows.layout.extractor.is_built_in or rows.layout.extractor.is_scale:
                lists[f"{key}_about"] = [_encoded(rows.layout)]
        if stream.rows.groups:
            lists[f"{name}_group"] = [without_reserve(batch) for batch in stream.rows.groups.batches]
    return lists


def from_lists(lists: Mapping[str, Sequence[Any]], names: Sequence[str]) -> dict[str, Stream]:
    """Streams with a copy of the rows that `as_lists` gave."""

    def copied(key: str) -> Rows:
        rows = Rows()
        for batch in lists[key]:
            rows = rows.extended(read(batch, f"`{key}`"), key)
        return Rows(rows.batches, _decoded(lists[f"{key}_about"][0], rows.layout)) if f"{key}_about" in lists else rows

    streams = {}
    for name in names:
        has_conditions = f"{name}_condition" in lists
        rows = with_conditions(copied(name), copied(f"{name}_condition")) if has_conditions else copied(name)
        streams[name] = Stream(_with_copied_ids(rows, lists.get(f"{name}_group", [])), bool(rows))
    return streams


def _with_copied_ids(rows: Rows, batches: Sequence[Tensor]) -> Rows:
    return with_groups(rows, torch.cat([*batches]) if batches else None, "group")


def _saved_rows(key: str, rows: Rows) -> dict[str, Tensor]:
    return {key: rows.as_tensor(), f"{key}_about": _encoded(rows.layout)}


def _loaded_rows(key: str, saved: Mapping[str, Any]) -> Rows:
    layout = _decoded(saved[f"{key}_about"], Layout.of(saved[key]))
    return Rows().extended(Rows([saved[key].detach()], layout), device=CPU)


def _decoded(about: Tensor, bare: Layout) -> Layout:
    return bare.annotated(json.loads(bytes(about.tolist())))


def _encoded(layout: Layout) -> Tensor:
    return torch.tensor(list(json.dumps(layout.annotations()).encode()), dtype=torch.uint8)
