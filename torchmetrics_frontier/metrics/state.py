"""A metric's state, as an immutable value.

Every change makes a new `State`. So a failed call changes nothing, members of a collection can share one state
without counting a batch twice, and a result cached on a state can never be stale.
"""

import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from torchmetrics_frontier.data.rows import Rows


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

    def appended(self, batch: Rows, name: str, device: torch.device) -> "Stream":
        """Add a copy of a batch. The first one after a reset replaces the rows that were kept."""
        if not batch:
            return replace(self, was_fed=True)
        base = Stream() if self.age else self
        return Stream(base.rows.extended(batch, name, device), True, 0, base.origins)

    def kept(self) -> "Stream":
        return replace(self, age=self.age + 1) if self.rows or self.origins else Stream()

    def merged(self, other: "Stream") -> "Stream":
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

    def changed(self, streams: Mapping[str, Stream]) -> "State":
        merged = {**self.streams, **streams}
        is_blank = not any(stream.was_fed or stream.origins for stream in merged.values())
        return State(merged) if is_blank else State(merged, os.urandom(16), self.version)

    def to(self, device: torch.device) -> "State":
        streams = {name: replace(stream, rows=stream.rows.to(device)) for name, stream in self.streams.items()}
        return State(streams, self.version, self.parent)

    @property
    def device(self) -> torch.device | None:
        return next((stream.rows.device for stream in self.streams.values() if stream.rows), None)

    def clear(self) -> None:
        """`Metric.reset` calls this on list states. Others may share this state, so it is replaced instead."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "State":
        return State(self.streams, self.version, self.parent, dict(self.cache))

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.streams, self.version, self.parent)
