"""Plans the calls of `sample` that make a fixed number of samples, however many the loader has."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier.data.batches import fields_of
from torchmetrics_frontier.data.rows import Integers

#: For a rank that has seen no batch of the loader.
_BATCH_SIZE = 16


class _Part(NamedTuple):
    """Some `positions` of a batch's `condition`, which has `size` in all."""

    condition: Any
    size: int
    positions: Integers


class Requests:
    """Takes note of an epoch's batches. No call asks for more samples than one of those had."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._conditions: list[Any] = []

    def add(self, size: int, condition: Any) -> None:
        self._sizes.append(size)
        self._conditions.append(condition)

    def counts(self, total: int) -> list[int]:
        size = max(self._sizes, default=_BATCH_SIZE)
        return [min(size, total - start) for start in range(0, total, size)]

    def conditions(self, total: int, seed: int) -> list[Any]:
        """Each is used equally often, and chance picks the rest: the first ones of a sorted loader are not typical."""
        if not self._sizes:
            return []
        rounds, rest = divmod(total, sum(self._sizes))
        uses = rounds + (np.random.default_rng(seed).permutation(sum(self._sizes)) < rest)
        by_batch = np.split(uses, np.cumsum(self._sizes)[:-1])
        parts = [
            _Part(condition, size, np.flatnonzero(of_batch > turn))
            for turn in range(uses.max())
            for condition, size, of_batch in zip(self._conditions, self._sizes, by_batch, strict=True)
        ]
        calls: list[list[_Part]] = []
        most = max(self._sizes)
        for part in (part for part in parts if len(part.positions)):
            has_room = calls and sum(len(p.positions) for p in [*calls[-1], part]) <= most
            if has_room and _shapes(part.condition) == _shapes(calls[-1][0].condition):
                calls[-1].append(part)
            else:
                calls.append([part])
        return [_joined(call) for call in calls]


def _shapes(condition: Any) -> list[tuple[int, ...]]:
    """Batches of tokens may be padded to different lengths, and cannot be joined then."""
    items = condition if isinstance(condition, list | tuple) else [condition]
    return [tuple(field.shape[1:]) for item in items for field in fields_of(item) if hasattr(field, "shape")]


def _joined(parts: list[_Part]) -> Any:
    def inside(key: Any) -> Any:
        return _joined([part._replace(condition=part.condition[key]) for part in parts])

    first, size, _ = parts[0]
    if isinstance(first, Mapping):
        return {key: inside(key) for key in first}
    if isinstance(first, list | tuple):
        if len(first) == size and not all(getattr(item, "shape", ())[:1] == (size,) for item in first):
            return [part.condition[position] for part in parts for position in part.positions]
        return tuple(map(inside, range(len(first))))
    if getattr(first, "ndim", 0) == 0:  # one setting for all samples
        return first
    chosen = [part.condition[part.positions] for part in parts]
    return torch.cat(chosen) if isinstance(first, Tensor) else np.concatenate(chosen)
