"""A table in a Parquet file, or in a CSV file as a program or a spreadsheet has saved it."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import fsspec
lazy import pandas as pd
lazy import pyarrow
lazy from pyarrow import compute
lazy from pyarrow import csv as arrow_csv

from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier.data import spelling
from torchmetrics_frontier.data.files.texts import as_text
from torchmetrics_frontier.data.tables import as_frame, typed

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
#: A comma comes last, since it may also be the decimal mark.
_SEPARATORS = "\t;|,"
#: The separator, the header and the decimal mark are read from so many rows.
_PROBED_ROWS = 200


def read_table(path: Path, as_written: bool = False) -> Any:
    """A pandas frame of numbers, dates and texts. `as_written` leaves all of a CSV file as texts."""
    require_extra("tables", "pandas", "pyarrow")
    try:
        frame = (
            as_frame(pd.read_parquet(path), str(path))
            if path.suffix.lower() == ".parquet"
            else _read_csv(path, as_written)
        )
    except (pyarrow.ArrowException, csv.Error, EOFError) as error:
        raise ValueError(f"{path} cannot be read as a table: {error}") from error
    if frame.empty:
        raise ValueError(f"{path} holds no rows.")
    return frame


def _read_csv(path: Path, as_written: bool) -> Any:
    with fsspec.open(str(path), compression="gzip" if path.suffix.lower() == ".gz" else None, expand=False) as file:
        text = as_text(file.read(), path)
    separator = max(_SEPARATORS, key=lambda sign: _regularity(_first_rows(text, sign)))
    header, start = _header(text, separator, path)
    cells = _cells(text[start:], separator, len(header), path).set_axis(header, axis=1)
    is_filled = ~cells.isin(["", "-"]).to_numpy()
    cells = as_frame(cells.loc[is_filled.any(1), is_filled.any(0) | (cells.columns != "")], str(path))
    if as_written:
        return cells
    _require_only_samples(cells, path)
    mark = _usual_mark(cells, separator)
    columns = {name: typed(cells[name], f"The column {name!r} of {path}", mark) for name in cells}
    # A frame's categories would pass for ones that the user has declared.
    plain = {name: cells[name].mask(own.isna()) if own.dtype == "category" else own for name, own in columns.items()}
    return pd.DataFrame(plain).reset_index(drop=True)


def _first_rows(text: str, separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text[: 2**20], newline=""), delimiter=separator, skipinitialspace=True)
    return list(islice((row for row in rows if "".join(row).strip()), _PROBED_ROWS))


def _regularity(rows: list[list[str]]) -> int:
    """How many rows have the usual number of cells, if that is more than one."""
    width, count = next(iter(Counter(map(len, rows)).most_common(1)), (0, 0))
    return count if width > 1 else 0


def _header(text: str, separator: str, path: Path) -> tuple[list[str], int]:
    """The first row with a name above each column of values, and where the next begins. An index may have no name."""
    rows = _first_rows(text, separator)
    if not rows:
        raise ValueError(f"{path} holds no rows.")
    counts = Counter(place for row in rows for place, cell in enumerate(row) if cell.strip())
    used = sorted(place for place, count in counts.items() if count > len(rows) / 2)
    stream = io.StringIO(text, newline="")
    for row in islice(csv.reader(iter(stream.readline, ""), delimiter=separator, skipinitialspace=True), _PROBED_ROWS):
        names = [cell.strip() for cell in row]
        if any(names) and all(place < len(names) and names[place] for place in used[1:] or used):
            if _is_data(names, rows):
                break
            return names, stream.tell()
    raise ValueError(f"{path} has no row that names all its columns. Put their names above them.")


def _is_data(names: list[str], rows: list[list[str]]) -> bool:
    """Whether several of these supposed names recur below, as values do."""
    others = [cells for row in rows if (cells := [cell.strip() for cell in row]) != names]
    return sum(any(row[place : place + 1] == [name] for row in others) for place, name in enumerate(names) if name) > 1


def _cells(body: str, separator: str, width: int, path: Path) -> Any:
    """As stripped strings."""

    def judge(row: Any) -> str:
        return "error" if row.text.strip(f' \t"{separator}') else "skip"

    if not body.strip():
        raise ValueError(f"{path} holds no rows.")
    names = list(map(str, range(width)))
    table = arrow_csv.read_csv(
        pyarrow.py_buffer(body.encode()),
        arrow_csv.ReadOptions(column_names=names, use_threads=False),
        arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=judge),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
    )
    return pyarrow.table(list(map(compute.utf8_trim_whitespace, table.columns)), names).to_pandas()


def _require_only_samples(cells: Any, path: Path) -> None:
    """A spreadsheet's sums or notes below the table, or its header once more, would pass for rows."""
    if len(cells) and (cells == cells.columns.to_numpy()).all(axis=1).any() and cells.shape[1] > 1:
        raise ValueError(f"{path} has its header among its rows again. Delete that line.")
    for _, row in cells.tail(3).iterrows():
        filled = row[row != ""]
        is_note = len(filled) == 1 < len(row) - 2 and filled.index[0] == row.index[0] and " " in filled.iloc[0]
        is_sum = re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", filled.iloc[0])
        if (is_note or is_sum) and (cells[filled.index[0]] == filled.iloc[0]).sum() == 1:
            raise ValueError(f"{path} ends with a row {filled.iloc[0]!r}, which is no sample. Delete it.")


def _usual_mark(cells: Any, separator: str) -> str:
    """The decimal mark that the file's other numbers show, or else that its separator leaves."""
    shown = set()
    for name in cells:
        texts = cells[name].head(10 * _PROBED_ROWS).astype("string")
        fitting = spelling.number_marks(texts[~texts.str.lower().isin(spelling.GAPS | spelling.DASHES)])
        if len(marks := [mark for mark, fits in fitting.items() if fits.all()]) == 1:
            shown.update(marks)
    return shown.pop() if len(shown) == 1 else "." if separator == "," and not shown else ""
