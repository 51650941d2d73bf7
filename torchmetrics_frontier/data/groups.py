"""Rows that belong together: the ids that users give them, and what is known of a set's groups."""

import hashlib
import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.data.hashing import Keys, scramble
from torchmetrics_frontier.data.rows import Integers, Rows

#: Groups matter to a fit once a row has so many others in its group, on average.
FEW_COMPANIONS = 0.01


def with_groups(rows: Rows, group: Any, name: str) -> Rows:
    """The rows with an id for each. With `None` they stay as they are."""
    if group is None:
        return rows
    ids = as_ids(group, name)
    if len(ids) != len(rows):
        raise ValueError(f"`{name}` needs one id for each sample, got {len(ids)} ids for {len(rows)} samples.")
    return Rows(rows.batches, rows.layout, Rows([ids.to(rows.device)]))


def as_ids(group: Any, name: str) -> Tensor:
    """Integers stand for themselves, and a string for 64 bits of its hash."""
    expected = f"`{name}` must hold an integer or a string for each sample"
    if isinstance(group, str | bytes | dict | set) or not hasattr(group, "__len__") or not getattr(group, "ndim", 1):
        raise TypeError(f"{expected}, got one {type(group).__name__}.")
    if getattr(group, "ndim", 1) > 1:
        raise ValueError(f"{expected}, got shape {tuple(group.shape)}.")
    if isinstance(group, Tensor) and not (group.is_floating_point() or group.is_complex() or group.dtype == torch.bool):
        return group.long()

    def as_word(item: Any) -> int:
        item = item.item() if isinstance(item, Tensor) and not item.ndim else item
        if isinstance(item, str | bytes):
            spelled = item.encode(errors="surrogatepass") if isinstance(item, str) else item
            return int.from_bytes(hashlib.sha256(spelled).digest()[:8], "little")
        if isinstance(item, bool) or not isinstance(item, Integral):
            raise TypeError(f"{expected}, got {item!r}.")
        return int(item) % 2**64

    items = np.asarray(group).tolist() if hasattr(group, "__array__") and not isinstance(group, Tensor) else group
    return torch.from_numpy(np.array([as_word(item) for item in items], np.uint64).view(np.int64))


def _no_keys() -> Keys:
    return np.empty(0, np.uint64)


@dataclass(frozen=True)
class Groups:
    """Which of this rank's rows belong together, by side. Rows of different groups are independent.

    Attributes:
        names: Equal for the rows of one group, on any side and rank. A row that is alone has its key.
        is_surplus: The generated rows that repeat another, beyond how often real rows do.
        num_surplus: Their number on all ranks.
        rows_per_group: How many rows of its side a row's group has, on average over the side where that is more.
        effective_number: So many groups of one size would tell as much as those of the side that has fewer.
        are_plural: Whether any group has several rows.
        are_varied: Whether groups hold different rows, and not only copies of one.
        frequent: The sorted keys of the rows that the data has many times. Each copy is a group of its own.
        collapsed: The sorted keys of the rows with surplus copies, and in `originals` the name of the first copy.
        has_original: For each of those, whether that copy is no surplus.
    """

    names: dict[str, Keys] = field(default_factory=dict)
    is_surplus: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    num_surplus: int = 0
    rows_per_group: float = 1.0
    effective_number: float = math.inf
    are_plural: bool = False
    are_varied: bool = False
    frequent: Keys = field(default_factory=_no_keys)
    collapsed: Keys = field(default_factory=_no_keys)
    originals: Keys = field(default_factory=_no_keys)
    has_original: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))

    @property
    def are_dependent(self) -> bool:
        """Whether a fit that has seen all rows would know some groups far better than others."""
        return self.are_varied or self.rows_per_group > 1 + FEW_COMPANIONS

    def are_repeated(self, keys: Keys) -> NDArray[np.bool_]:
        """Which rows have copies that are independent draws."""
        return np.asarray(np.isin(keys, np.concatenate([self.frequent, self.collapsed])))

    def units(self, side: str, count: int) -> Integers:
        """The groups, dealt to so many units. These are independent too, and their sums travel in bounded room."""
        return units_of(self.names[side], count)


def units_of(names: Keys, count: int) -> Integers:
    return (scramble(names) % np.uint64(count)).astype(np.int64)
