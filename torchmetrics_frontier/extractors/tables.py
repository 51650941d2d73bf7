"""Rows for tables of numbers, categories, flags, dates and gaps."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from torchmetrics_frontier.data.groups import as_ids
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.layout import TABLES, Description
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.data.sources import open_source
from torchmetrics_frontier.data.tables import Schema

#: A number is placed among so many quantiles, with at least so many real rows between two. With fewer, the real rows
#: would lie more evenly than chance puts any others.
_MOST_QUANTILES, _ROWS_BETWEEN = 100, 20
#: A value is at a quantile if it is nearer than this share of the way to the next, as after rounding to float32.
_AT_A_QUANTILE = 1e-4
#: Places are rounded to this, so that other units give the very same rows.
_STEP = 1e-3
#: So many categories of a column get a coordinate, if they are in so many real rows. A rarer one is in the real table
#: partly by luck, which would count against a perfect model.
MOST_CATEGORIES, _FEWEST_ROWS = 64, 10


class _Quantiles(NamedTuple):
    """Some of a column's real values, with the shares of the `total` real ones that are below each, and not above."""

    values: list[float]
    below: list[float]
    up_to: list[float]
    total: int

    @classmethod
    def of(cls, column: Floats) -> _Quantiles:
        finite = np.sort(column[np.isfinite(column)]) if np.isfinite(column).any() else np.zeros(1)
        count = min(_MOST_QUANTILES, 2 + len(finite) // _ROWS_BETWEEN)
        values = finite[np.arange(count + 1) * (len(finite) - 1) // count]
        values = values[np.diff(values, prepend=-np.inf) > 1e-9 * np.median(np.abs(values - np.median(values)))]
        margins = _margins(values)
        below, up_to = np.searchsorted(finite, values - margins), np.searchsorted(finite, values + margins, "right")
        return cls(values.tolist(), (below / len(finite)).tolist(), (up_to / len(finite)).tolist(), len(finite))

    def encode(self, column: Floats) -> Floats:
        """The normal score of each value's rank, which grows slowly beyond the real range, and whether it is a gap."""
        values, below, up_to = map(np.array, self[:3])
        is_gap = np.isnan(column)
        numbers = np.where(is_gap, values[0], column).clip(-1e300, 1e300)
        inside = numbers.clip(values[0], values[-1])
        after = np.searchsorted(values, inside)
        before = np.maximum(after - 1, 0)
        way = (inside - values[before]) / np.where(after > 0, values[after] - values[before], 1)
        shares = up_to[before] + way * (below[after] - up_to[before])
        shares = np.where(numbers > inside, 1, np.where(numbers < inside, 0, shares))
        nearest = np.where(way < 0.5, before, after)
        is_at = np.abs(numbers - values[nearest]) <= _margins(values)[nearest]
        shares = np.where(is_at, (below + up_to)[nearest] / 2, shares)
        beyond = np.where(is_at, 0, numbers - inside) / (np.ptp(values) or abs(values[0]) or 1)
        scores = ndtri(shares.clip(0.5 / self.total, 1 - 0.5 / self.total))
        scores += np.sign(beyond) * np.log1p(np.abs(beyond).clip(max=1e3))
        return np.stack([np.where(is_gap, 0, (scores / _STEP).round() * _STEP + 0.0), is_gap], 1)


def _margins(values: Floats) -> Floats:
    gaps = np.diff(values) if len(values) > 1 else np.abs(values) / 100
    return np.asarray(_AT_A_QUANTILE * np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))[: len(values)])


def _frequent(column: Any) -> list[str]:
    counts = sorted(column.value_counts().items(), key=lambda pair: (-pair[1], pair[0]))
    return [label for label, count in counts[:MOST_CATEGORIES] if count >= _FEWEST_ROWS]


def _one_hot(column: Any, frequent: Sequence[str]) -> Any:
    """A coordinate for each frequent category, one for gaps, and one that all others share at places of their own."""
    places, labels = {label: place for place, label in enumerate(frequent)}, list(column.categories)
    by_code = np.array([*(places.get(label, len(places) + 1) for label in labels), len(places)])
    heights = np.where(by_code > len(places), np.append(0.5 + as_ids(labels, "").numpy() % 1000 * _STEP, 1), 1)
    rows = np.zeros((len(column), len(places) + 2), np.float32)
    rows[np.arange(len(column)), by_code[column.codes]] = heights[column.codes]
    return rows


class TableFeatures:
    """Maps a table's rows to numbers on one scale, whatever its columns' units, order or file format.

    A number or a date becomes the normal score of its rank among the real ones, and a category or a flag is one-hot.
    Each column also has a coordinate for gaps. A column's 64 most frequent categories are told apart in full, and the
    rare and unseen ones share a coordinate. Columns are matched by name, and ids and free text are left out.

    `compare`, the functions, `CopyRate` and the shell use it by themselves for a table. Pass it as `feature` to use it
    with `update`, or to leave out further columns.

    Args:
        real: The real table, of up to 500 columns: a frame of pandas, Polars or Arrow, or a CSV or Parquet file. Or
            `Features` of a table, or their file, to use the encoding that they hold.
        ignore: The names of the columns to leave out.

    Raises:
        ValueError: If a column is missing or repeated, or has text among its numbers or dates.

    Example:
        >>> import pandas as pd
        >>> real = pd.DataFrame({"age": [20, 30, None] * 10, "plan": ["a", "b", "b"] * 10, "note": "none yet"})
        >>> TableFeatures(real, ignore=["note"])(real[:2]).shape
        torch.Size([2, 6])
    """

    def __init__(self, real: Any, *, ignore: Iterable[str] = ()) -> None:
        source = open_source(real, "real")
        if source.features is not None and source.features.extractor.kind == TABLES:
            if ignore:
                raise ValueError(f"`{source.name}` is encoded already. Leave out columns when you extract its table.")
            self._restore(json.loads(source.features.extractor.encoding))
            return
        if not source.is_table:
            given = os.fspath(real) if isinstance(real, str | os.PathLike) else type(real).__name__
            raise TypeError(f"`real` must be a table, a CSV or Parquet file, or features of one, got {given}.")
        schema = Schema.of(source.whole(), ignore)
        columns = schema.read(source.whole(), "the real table")
        fitted = {name: _Quantiles.of(c) if isinstance(c, np.ndarray) else _frequent(c) for name, c in columns.items()}
        self._restore({"schema": vars(schema), "fitted": fitted})

    def _restore(self, encoding: dict[str, Any]) -> None:
        self.schema = Schema(**encoding["schema"])
        self._fitted = encoding["fitted"]
        checksum = hashlib.sha256(json.dumps(self._fitted).encode()).hexdigest()[:16]
        without = f" without {', '.join(map(repr, self.ignored))}" if self.ignored else ""
        title = f"{len(self.schema.kinds)} columns{without}"
        self.description = Description(TABLES, title, checksum, encoding=json.dumps(encoding))

    @property
    def ignored(self) -> tuple[str, ...]:
        """The columns that are left out, as asked or as ids."""
        return tuple(self.schema.ignored)

    def __call__(self, table: Any) -> Tensor:
        parts = [
            _Quantiles(*self._fitted[key]).encode(column)
            if isinstance(column, np.ndarray)
            else _one_hot(column, self._fitted[key])
            for key, column in self.schema.read(table, "this table").items()
        ]
        return torch.from_numpy(np.concatenate(parts, 1, dtype=np.float32))

    def __repr__(self) -> str:
        return f"TableFeatures({self.description.model})"


def feature_for(sources: Sequence[Source], feature: Feature | None) -> Feature | None:
    """The user's `feature`, or else the encoding that saved features hold, or else that of the first source's table."""
    saved = [source for source in sources if source.features is not None]
    if feature is not None:
        return feature
    if saved:
        encoded = (source for source in saved if source.features and source.features.extractor.kind == TABLES)
        return next(map(TableFeatures, encoded), None)
    return TableFeatures(sources[0]) if sources[0].kind == "table" else None
