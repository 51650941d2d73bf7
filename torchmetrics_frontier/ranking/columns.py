"""A comparison's numbers as columns, in the form that every export starts from."""

import math
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from torchmetrics_frontier.estimation.curves import PRDCurve
from torchmetrics_frontier.metrics.guests import ValueReport
from torchmetrics_frontier.neighbours.prdc import PRDCReport
from torchmetrics_frontier.ranking.runs import error_of_mean
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport

_TITLES = {
    "fi": "FI",
    "fd": "FD",
    "kid": "KID",
    "mauve": "MAUVE",
    "prd F8": "PRD F8",
    "prd F1/8": "PRD F1/8",
    **{name: name.replace("_", " ").capitalize() for name in ("frontier", "copy_rate", *PRDCReport().parts)},
}
_PARTS_OF_INTEGRAL = ("missing", "excess", "coarse", "sharp")
#: Values in [0, 1] have so many decimals. Any others have about as many digits, and an exponent if they grow too long.
_DIGITS, _LONGEST_NUMBER = 4, 11


class Entry(NamedTuple):
    """As text. `error` is empty if there is none."""

    value: str
    error: str
    is_best: bool

    def __str__(self) -> str:
        return f"{self.value} ± {self.error}" if self.error else self.value


@dataclass(frozen=True)
class Column:
    """The values and their standard errors, by row. A part of the frontier integral is left out of a paper's table."""

    name: str
    values: Sequence[float]
    errors: Sequence[float]
    higher_is_better: bool | None
    is_bounded: bool
    is_part: bool
    standing: Callable[[float], float] = float

    @property
    def title(self) -> str:
        return _TITLES.get(self.name, self.name)

    @property
    def arrow(self) -> str:
        return {None: "", True: "↑", False: "↓"}[self.higher_is_better]

    def entries(self, contenders: Collection[int]) -> list[Entry]:
        """Among the rows of the `contenders`, all that print as the best one does are best."""
        decimals = self._decimals()
        texts = [_spelled(value, decimals) or "–" for value in self.values]
        rivals = [self.values[row] for row in contenders if math.isfinite(self.values[row])]
        has_best = rivals and len(texts) > 1 and self.higher_is_better is not None
        best = (
            _spelled((max if self.higher_is_better else min)(rivals, key=self.standing), decimals) if has_best else None
        )
        return [
            Entry(text, _spelled(error, decimals), text == best and row in contenders)
            for row, (text, error) in enumerate(zip(texts, self.errors, strict=True))
        ]

    def _decimals(self) -> int:
        sizes = [math.floor(math.log10(abs(value))) + 1 for value in self.values if math.isfinite(value) and value]
        if self.is_bounded or not sizes:
            return _DIGITS
        # By the usual size, which neither a diverged model nor a perfect one may set.
        usual = statistics.median_low(sizes)
        return max(0, _DIGITS - usual, min(_DIGITS - 1 - min(sizes), _DIGITS + 1 - usual))


def _spelled(number: float, decimals: int) -> str:
    fixed = "" if math.isnan(number) else f"{round(number, decimals) + 0.0:.{decimals}f}"  # the sum turns −0 into 0
    return fixed if len(fixed) <= _LONGEST_NUMBER else f"{number:.{_DIGITS - 1}e}"


def standing(report: Any, value: float) -> float:
    """What to rank by. KID's truth is never negative, and a diverged model's estimate may be so by far."""
    return abs(value) if isinstance(report, ValueReport) and report.name == "kid" else value


class Sheet(NamedTuple):
    """By row: the model's name on one line, a remark, why it has no values if it has none, and its findings."""

    names: Sequence[str]
    remarks: Sequence[str]
    causes: Sequence[str]
    copiers: Collection[int]
    columns: Sequence[Column]
    findings: Sequence[Sequence[str]]
    notes: Sequence[str]

    def entries(self, with_parts: bool = False) -> tuple[list[Column], list[tuple[Entry, ...]]]:
        """Some columns, and their entries by row. A model that copies is never best, unless all do."""
        scored = [row for row, cause in enumerate(self.causes) if not cause]
        contenders = [row for row in scored if row not in self.copiers] or scored
        columns = [column for column in self.columns if with_parts or not column.is_part]
        return columns, list(zip(*(column.entries(contenders) for column in columns), strict=True))


def numbers_in(name: str, report: Any) -> dict[str, float]:
    """A report's main numbers, by the names of their columns."""
    if isinstance(report, PRDCReport):
        return {part if name == "prdc" else f"{name} {part}": value for part, value in report.parts.items()}
    if isinstance(report.value, PRDCurve):
        return {f"{name} F8": report.value.f_beta(8), f"{name} F1/8": report.value.f_beta(1 / 8)}
    return {name: report.value} if isinstance(report.value, float) else {}


def columns_of(
    means: Sequence[Mapping[str, Any]], runs: Sequence[Sequence[Mapping[str, Any]]], directions: Mapping[str, Any]
) -> Iterator[Column]:
    """From each row's reports, and from those of its runs."""
    integral = next((name for name, report in means[0].items() if isinstance(report, FrontierIntegralReport)), None)
    for name, first in means[0].items():
        numbers = [[numbers_in(name, run[name]) for run in of_row] for of_row in runs]
        for key in numbers_in(name, first):
            by_row = [[float(run[key]) for run in of_row] for of_row in numbers]
            errors = [getattr(m[name], "stderr", error_of_mean(own)) for m, own in zip(means, by_row, strict=True)]
            values = [float(np.mean(own)) for own in by_row]
            yield Column(
                key,
                values,
                errors,
                directions[name],
                not isinstance(first, ValueReport),
                False,
                partial(standing, first),
            )
        for part in _PARTS_OF_INTEGRAL if name == integral else ():
            values = [getattr(reports[name], part) for reports in means]
            yield Column(part, values, [math.nan] * len(means), False, is_bounded=True, is_part=True)
