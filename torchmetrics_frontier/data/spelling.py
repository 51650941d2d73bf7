"""Numbers, dates and flags as people spell them. Each reader takes a column's distinct texts, as a pandas series."""

import re
import unicodedata
from typing import Any

import numpy as np
lazy import pandas as pd

from torchmetrics_frontier.data.rows import Floats

GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"})
#: These are gaps only among numbers and dates.
DASHES = frozenset({"?", "-", "–", "—", "."})
TRUTHS = {"true": "1", "false": "0"}
#: A number's pattern, by its decimal mark.
_NUMBERS = {
    mark: rf"[+-]?(?:(?:(?:[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|inf)%?"
    for mark, other in (".,", ",.")
}
_DAY_AND_MONTH = r"^(\d{1,2})([./-])(\d{1,2})[./-](?:\d{4}|\d{2})\b"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d{1,2}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_YEAR = r"(?:\d{4}|\d{2})"
_DAYS = (
    r"\d{4}[./-]\d{1,2}[./-]\d{1,2}",
    r"\d{1,2}[./-]\d{1,2}[./-]\d{4}|\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d",  # but no version, such as 1.2.10
    rf"\d{{1,2}}\.?[ -]{_MONTH},?[ -]{_YEAR}",
    rf"{_MONTH}\.? \d{{1,2}},? {_YEAR}",
)
#: With any weekday before it, and any time behind.
_DATE = rf"(?:[a-z]+, )?(?:{'|'.join(_DAYS)})(?:[ t,]+\d{{1,2}}:.*)?"


def _bare(texts: Any) -> Any:
    """Without currency signs, and without the spaces or apostrophes between thousands."""
    texts = texts.str.lower().replace(TRUTHS).str.replace("−", "-").str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    texts = texts.str.replace("[ \u00a0]?[$€£¥][ \u00a0]?", "", regex=True).str.replace(" %", "%")
    return texts.str.replace("[ \u00a0\u202f'’](\\d{3})", r"\1", regex=True)


def number_marks(texts: Any) -> dict[str, Any]:
    """By decimal mark, which of the texts are numbers with it."""
    bare = _bare(texts)
    return {mark: bare.str.fullmatch(pattern).to_numpy(bool) for mark, pattern in _NUMBERS.items()}


def as_numbers(texts: Any, usual_mark: str, place: str) -> Floats | None:
    """`None` unless all are numbers. `usual_mark` decides a text such as 1.234, or is empty if nothing does."""
    marks, bare = [mark for mark, fits in number_marks(texts).items() if fits.all()], _bare(texts)
    if not marks:
        return None
    if len(marks) == 2 and len(doubtful := texts[bare.str.contains("[.,]")]):
        marks = [usual_mark] if usual_mark else []
        if not marks:
            raise ValueError(
                f"{place} has {doubtful.iloc[0]!r}, whose mark may set off decimals as well as thousands. Save it "
                "without marks for thousands and with a decimal point, or read it with pandas."
            )
    plain = bare.str.replace("," if marks[0] == "." else ".", "").str.replace(",", ".")
    return np.asarray(plain.str.rstrip("%").to_numpy(np.float64) / np.where(plain.str.endswith("%"), 100, 1))


def are_dates(texts: Any) -> Any:
    return texts.str.lower().str.fullmatch(_DATE).to_numpy(bool)


def as_dates(texts: Any, place: str) -> Any:
    """With gaps for what is no date. They are in UTC if any has a time zone."""
    dates = _in_utc(texts, place)
    return dates if texts.str.contains(r":\d\d.*(?:Z|UTC|[+-]\d\d:?\d\d)$").any() else dates.dt.tz_localize(None)


def _in_utc(texts: Any, place: str) -> Any:
    if texts.str.match(r"\d{4}-\d\d-").all():
        return pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    day_first, month_first = (first > 12).any(), (second > 12).any()
    # Only those who write the day first use dots.
    day_first |= bool(len(parts)) and not month_first and (parts[1] == ".").all()
    if day_first == month_first and (first != second).any():
        raise ValueError(
            f"{place} has {texts[parts.index[first != second][0]]!r}, and its dates do not settle whether the day or "
            "the month comes first. Save them as in 2024-01-31, or read them with pandas."
        )
    return pd.to_datetime(texts, format="mixed", dayfirst=bool(day_first), utc=True, errors="coerce")


def as_durations(texts: Any) -> Any:
    """`None` unless all are durations as pandas writes them, or times of day."""
    if not texts.str.fullmatch(rf"-?\d+ days?(?:,? \+?{_CLOCK})?|{_CLOCK}").all():
        return None
    return pd.to_timedelta(texts.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True))


def as_label(text: str) -> str:
    """One spelling for a category that some readers take for a number or a flag."""
    if whole := re.fullmatch(r"(-?)0*(\d+)(?:\.0+)?", text):
        return whole[1] + whole[2]
    return text.capitalize() if text.lower() in TRUTHS else unicodedata.normalize("NFC", text)
