"""A comparison's table as plain text, Markdown, LaTeX and a data frame. Names stay text in each."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

lazy import pandas as pd

from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier.ranking.columns import Entry, Sheet

_FINDINGS_PRINTED = 3
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_SYMBOLS = {
    **dict(zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)),
    "Γ": "Gamma",
    "Δ": "Delta",
    "Θ": "Theta",
    "Λ": "Lambda",
    "Σ": "Sigma",
    "Φ": "Phi",
    "Ω": "Omega",
    "↑": "uparrow",
    "↓": "downarrow",
    "→": "to",
    "≤": "le",
    "≥": "ge",
    "≈": "approx",
    "∞": "infty",
    "±": "pm",
}
#: The braces keep a bracket or a star from being read as part of the line break before it, and two dashes apart.
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*-"},
        **{sign: f"$\\{name}$" for sign, name in _SYMBOLS.items()},
        **{sign: f"${sign}$" for sign in "<>|"},
        "−": "$-$",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
    }
)


def as_text(sheet: Sheet) -> str:
    columns, entries = sheet.entries(with_parts=True)
    rows = [
        [name, *map(str, own), remark] for name, own, remark in zip(sheet.names, entries, sheet.remarks, strict=True)
    ]
    lines = _aligned([["model", *(column.name for column in columns), ""], *rows])
    findings = [
        "\n  ".join([f"{name}:", *found[:_FINDINGS_PRINTED]]) + "\n"
        for name, found in zip(sheet.names, sheet.findings, strict=True)
        if found
    ]
    return "\n".join([*("  ".join(line).rstrip() for line in lines), "", *findings, *sheet.notes])


def as_markdown(sheet: Sheet) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)

    def cell(entry: Entry) -> str:
        return str(entry._replace(value=f"**{entry.value}**") if entry.is_best else entry)

    columns, entries = sheet.entries()
    titles = [plain(f"{column.title} {column.arrow}".strip()) for column in columns]
    rows = [
        [plain(name), *map(cell, own), plain(remark)]
        for name, own, remark in zip(sheet.names, entries, sheet.remarks, strict=True)
    ]
    lines = _aligned([["Model", *titles, ""], [":--", *["--:"] * len(columns), ":--"], *rows])
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *map(plain, sheet.notes), ""])


def as_latex(sheet: Sheet) -> str:
    def cell(entry: Entry) -> str:
        if entry.value == "–":
            return "--"
        value, error = (
            re.sub(r"e\+?(-?)0?(\d+)", r" \\cdot 10^{\1\2}", text).replace("inf", r"\infty") for text in entry[:2]
        )
        value = rf"\mathbf{{{value}}}" if entry.is_best else value
        return rf"${value} \pm {error}$" if entry.error else f"${value}$"

    columns, entries = sheet.entries()
    rows = [["Model", *(f"{column.title} {column.arrow}".strip().translate(_LATEX) for column in columns)]]
    for row, (name, own, cause) in enumerate(zip(sheet.names, entries, sheet.causes, strict=True)):
        reason = rf"\multicolumn{{{len(columns)}}}{{p{{0.5\linewidth}}}}{{{sheet.remarks[row].translate(_LATEX)}}}"
        label = f"{name} (copies)" if row in sheet.copiers else name
        rows.append([label.translate(_LATEX), *([reason] if cause else map(cell, own))])
    head, *body = (" & ".join(cells) + r" \\" for cells in rows)
    notes = [f"% {note}" for note in (r"This table needs \usepackage{booktabs}.", *sheet.notes)]
    opening = rf"\begin{{tabular}}{{l{'r' * len(columns)}}}"
    return "\n".join([*notes, opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def as_frame(sheet: Sheet, index: Sequence[Any]) -> Any:
    require_extra("tables", "pandas")
    numbers: dict[str, Sequence[Any]] = {}
    for column in sheet.columns:
        numbers[column.name] = column.values
        if not all(map(math.isnan, column.errors)):
            numbers[f"{column.name}_stderr"] = column.errors
    return pd.DataFrame({**numbers, "remark": sheet.remarks}, pd.Index(index, name="model", tupleize_cols=False))


def _aligned(lines: list[list[str]]) -> list[list[str]]:
    """The first and the last column to the left, and the numbers between them to the right."""
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, place: int) -> str:
        padding = " " * (widths[place] - _width(cell))
        return cell + padding if place in (0, len(widths) - 1) else padding + cell

    return [[padded(cell, place) for place, cell in enumerate(line)] for line in lines]


def _width(text: str) -> int:
    """In a terminal's columns."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)
