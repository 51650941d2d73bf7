"""A table's columns by their kinds, whatever library or file they come from. The real table settles the kinds."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import Tensor
lazy import pandas as pd

from torchmetrics_frontier._runtime.exceptions import require_extra, warn
from torchmetrics_frontier.data import spelling
from torchmetrics_frontier.data.arrays import column_names, is_table
from torchmetrics_frontier.data.rows import Floats

#: A "time" is a date with a time of day, which is also compared as a column of its own.
Kind = Literal["number", "duration", "date", "time", "flag", "category"]
DAY, TIME_OF_DAY = 86_400, " (time of day)"
#: Pairs of columns are compared, so the time of an explanation grows with their square.
MOST_COLUMNS = 500
#: A column with at least this share of numbers or dates, of so many different ones, is taken to be meant as such.
_MOSTLY, _MANY_VALUES = 0.9, 20
#: Texts are ids, names or free text if this share of them is distinct. That takes so many rows to tell.
_DISTINCT_SHARE, _FEWEST_ROWS = 0.9, 20
#: Distinct integers are ids if chance would have made so many pairs of them equal.
_EXPECTED_COLLISIONS = 8
#: A column that is named as an id may also repeat, as a customer's does among orders. With few values it is a category.
_NAME_OF_AN_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^index$)|[a-z](Id|ID)$")
_FEW_VALUES = 64
_NO_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_FLAGS = {"1": "True", "0": "False", "yes": "True", "no": "False"}


def as_frame(table: Any, name: str) -> Any:
    """A pandas frame whose columns have distinct strings as names."""
    require_extra("tables", "pandas")
    if not is_table(table):
        raise TypeError(f"{name} must be a table, such as a `DataFrame`, got {type(table).__name__}.")
    names = [column.strip() for column in column_names(table)]
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Columns are matched by name, but {name} has several named {repeated}.")
    if len(names) > MOST_COLUMNS:
        raise ValueError(
            f"A table may have {MOST_COLUMNS} columns, but {name} has {len(names):,}. If they are features, pass them "
            "as an array."
        )
    return (table if isinstance(table, pd.DataFrame) else table.to_pandas()).set_axis(names, axis=1)


def row_as_text(table: Any, position: int, hidden: Sequence[str] = ()) -> str:
    (row,) = as_frame(table[position : position + 1], "the table").astype(object).itertuples(index=False)
    cells = (f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00") for value in row)
    named = zip(column_names(table), cells, strict=True)
    return ", ".join(
        f"{name}: {'–' if cell.lower() in spelling.GAPS else cell}"
        for name, cell in named
        if name.strip() not in hidden
    )


def typed(column: Any, place: str, usual_mark: str = ".", only_labels: bool = False) -> Any:
    """The series as numbers or dates if all of it spells such, and else as categories. Gaps are missing values."""
    if column.dtype.kind in "iufbmM":
        return column
    try:
        codes, distinct = pd.factorize(column)
        texts = pd.Series(distinct.astype(object), dtype=object).astype("string").str.strip()
    except TypeError, UnicodeError:
        raise TypeError(f"{place} holds lists, bytes or the like. Spread them over columns, or leave it out.") from None
    is_gap = texts.str.lower().isin(spelling.GAPS)
    filled = texts[~is_gap & ~texts.isin(spelling.DASHES)]
    values = None
    if len(filled) and not only_labels and not filled.str.lower().isin(spelling.TRUTHS).all():
        if (numbers := spelling.as_numbers(filled, usual_mark, place)) is not None:
            values = pd.Series(numbers, filled.index)
        elif spelling.are_dates(filled).all() and (dates := spelling.as_dates(filled, place)).notna().all():
            values = dates
        else:
            values = spelling.as_durations(filled)
    values = texts[~is_gap].astype("category") if values is None else values
    return pd.Series(values.reindex(texts.index).array.take(codes, allow_fill=True), column.index)


@dataclass(frozen=True)
class Schema:
    """The `kinds` of the columns that are compared, by their sorted names. `names` has all, in the real order."""

    kinds: Mapping[str, Kind]
    names: Sequence[str]
    ignored: Sequence[str]
    #: Of the real columns that have a time zone, that.
    zones: Mapping[str, str]

    @classmethod
    def of(cls, real: Any, ignore: Iterable[str] = ()) -> Schema:
        """It warns of the ids that it leaves out unasked."""
        frame = as_frame(real, "the real table")
        ignored = [ignore] if isinstance(ignore, str) else list(map(str, ignore))
        if unknown := [name for name in ignored if name not in frame]:
            raise ValueError(f"`ignore` names {unknown}, but the real table has only {list(frame)}.")
        columns = {name: typed(frame[name], _place(name, "the real table")) for name in sorted({*frame} - {*ignored})}
        ids = [name for name, column in columns.items() if _is_id(name, column)]
        kinds = {
            name: "category" if _holds_codes(frame[name]) else _kind_of(name, column)
            for name, column in columns.items()
            if name not in ids
        }
        if not kinds:
            raise ValueError(f"The real table has no column to compare besides {[*ignored, *ids]}.")
        if named := [name for name in ids if not _NO_NAME.fullmatch(name)]:
            warn([f"The columns {named} are left out, since they look like ids or free text."])
        zones = {name: str(zone) for name in kinds if (zone := getattr(columns[name].dtype, "tz", None))}
        return cls(kinds, tuple(frame), (*ignored, *ids), zones)

    def kind_of(self, key: str) -> Kind:
        """Of a column that `read` gives."""
        return self.kinds.get(key, "duration")

    def read(self, table: Any, name: str) -> dict[str, Any]:
        """Numbers and seconds as float64 with NaN for gaps, and flags and categories as pandas categoricals."""
        frame = as_frame(self._named(table, name) if isinstance(table, np.ndarray | Tensor) else table, name)
        extra = [key for key in frame if key not in (*self.kinds, *self.ignored)]
        lacking = {
            name: [key for key in self.kinds if key not in frame],
            "the real table": [key for key in extra if not _is_id(key, typed(frame[key], _place(key, name)))],
        }
        if lacks := [f"{where} lacks {names}" for where, names in lacking.items() if names]:
            raise ValueError(f"Columns are matched by name, but {' and '.join(lacks)}. Select or rename them alike.")
        read = {k: _as_kind(frame[k], kind, self.zones.get(k), _place(k, name)) for k, kind in self.kinds.items()}
        return read | {key + TIME_OF_DAY: read[key] % DAY for key, kind in self.kinds.items() if kind == "time"}

    def _named(self, array: Any, name: str) -> Any:
        if array.shape[1:] != (len(self.names),):
            raise ValueError(f"{name} must have the real table's {len(self.names)} columns, got {tuple(array.shape)}.")
        return pd.DataFrame(
            array.detach().cpu().double().numpy() if isinstance(array, Tensor) else array, None, self.names
        )


def _place(column: str, table: str) -> str:
    return f"The column {column!r} of {table}"


def _is_id(name: str, column: Any) -> bool:
    filled = column.dropna()
    count, distinct = len(filled), filled.nunique()
    if _NO_NAME.fullmatch(name):
        return bool(distinct == count or (column.dtype.kind in "iuf" and (filled % 1 == 0).all()))  # a saved index
    if _NAME_OF_AN_ID.search(name) and (distinct > _FEW_VALUES or distinct == count > 0):
        return True
    if count < _FEWEST_ROWS or column.dtype.kind in "bmM":
        return False
    if column.dtype.kind not in "iuf":
        return bool(distinct > _DISTINCT_SHARE * count and _misfit(column) is None)
    if distinct < count or not (filled % 1 == 0).all():
        return False
    low, high = np.quantile(filled.to_numpy(np.float64), [0.25, 0.75])
    return bool((count / 2) ** 2 / 2 > _EXPECTED_COLLISIONS * (high - low))


def _misfit(column: Any) -> str | None:
    """Among categories that are nearly all numbers or dates, one that is not."""
    counts = column.value_counts()
    texts = counts.index.to_series().astype("string")
    texts, counts = texts[~texts.isin(spelling.DASHES)], counts[~texts.isin(spelling.DASHES)]
    for fits in (*spelling.number_marks(texts).values(), spelling.are_dates(texts)):
        if fits.sum() >= _MANY_VALUES and counts[fits].sum() >= _MOSTLY * counts.sum() and not fits.all():
            return str(texts[~fits].iloc[0])
    return None


def _kind_of(name: str, column: Any) -> Kind:
    if column.dtype.kind == "M":
        return "time" if np.nansum(_as_floats(column, None) % DAY) else "date"
    if column.dtype.kind == "m":
        return "duration"
    if column.dtype.kind in "iufb":
        distinct = column.dropna().unique()
        if not len(distinct):  # whatever the model puts there is a finding
            return "category"
        return "flag" if column.dtype.kind == "b" or (len(distinct) == 2 and {*distinct} == {0, 1}) else "number"
    if (misfit := _misfit(column)) is not None:
        raise ValueError(
            f"{_place(name, 'the real table')} has {misfit!r} among its numbers or dates. Mend such cells, leave them "
            "empty, or leave the column out. If they are codes, give them pandas' dtype `category`."
        )
    return "flag" if _are_flags(column.cat.categories) else "category"


def _are_flags(labels: Iterable[str]) -> bool:
    return bool(spelled := {label.lower() for label in labels}) and spelled <= {"true", "false", "yes", "no"}


def _holds_codes(column: Any) -> bool:
    """Whether the user has declared its texts to be categories, whatever they spell."""
    labels = getattr(column.dtype, "categories", [None])
    return all(isinstance(label, str) for label in labels) and not _are_flags(labels)


def _as_kind(given: Any, kind: Kind, zone: str | None, place: str) -> Any:
    column = typed(given, place, only_labels=kind == "category")
    if kind in ("flag", "category"):
        codes, distinct = pd.factorize(column)
        labels = [spelling.as_label(str(value).removesuffix(" 00:00:00")) for value in distinct]
        merged, names = pd.factorize(pd.Index([_FLAGS.get(n.lower(), n) for n in labels] if kind == "flag" else labels))
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], names)
    if column.isna().all():
        return np.full(len(column), np.nan)
    if column.dtype.kind in {"number": "iufb", "duration": "m"}.get(kind, "M"):
        return _as_floats(column, zone)
    texts = column.dropna().drop_duplicates().astype("string")
    fits = np.any([*spelling.number_marks(texts).values()], 0) if kind == "number" else spelling.are_dates(texts)
    raise ValueError(
        f"{place} has {texts.iloc[fits.argmin()]!r}, where the real table has {kind}s. Mend such cells, or leave "
        "them empty."
    )


def _as_floats(column: Any, zone: str | None) -> Floats:
    """Dates count by the clock on the wall, which is that of the `zone` if they have one themselves."""
    if column.dtype.kind == "M":
        dates = pd.to_datetime(column)
        dates = dates.dt.tz_convert(zone) if zone and dates.dt.tz else dates
        column = dates.dt.tz_localize(None) - pd.Timestamp(0).as_unit("s")
    return np.asarray(
        (column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy(np.float64, na_value=np.nan)
    )
