"""The result of `compare`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.estimation.curves import PRDCurve
from torchmetrics_frontier.neighbours.report import CopyReport
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.two_sample.uncertainty import Difference, Influences

ModelReport = TwoSampleReport | CopyReport
#: The chance that any of several equally good models is told from the best of them.
_LEVEL = 0.05
#: Stricter, since it is a graver thing to say of a model.
_LEVEL_OF_COPYING = 0.01
#: Copies of a handful of rows prove nothing by chance alone, however many they are.
_MOSTLY_COPIES = 0.5


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several models' reports against one reference. It prints as a table, best first.

    Attributes:
        reports: By model and then by metric.
        num_samples: How many samples each model came with. All were scored on as many as the smallest has.
    """

    reports: Mapping[str, Mapping[str, ModelReport]]
    num_samples: Mapping[str, int]
    _higher_is_better: Mapping[str, bool]
    _influences: Mapping[str, Influences] = field(compare=False)

    @property
    def ranking(self) -> list[str]:
        """The models from best to worst by the first metric, without those that could not be scored."""
        metric, is_descending = next(iter(self._higher_is_better.items()))
        values: dict[str, Any] = {model: reports[metric].value for model, reports in self.reports.items()}
        return sorted((m for m in values if not math.isnan(values[m])), key=values.__getitem__, reverse=is_descending)

    @property
    def best(self) -> str | None:
        """The first of the `ranking`, or `None` if no model could be scored."""
        return next(iter(self.ranking), None)

    @property
    def tied_with_best(self) -> list[str]:
        """The other models whose frontier integral cannot be told from the best's. It is empty without that metric.

        The best of many is better partly by luck, so this takes Tukey's range test, and not each pair's `p_value`.
        """
        from scipy.stats import studentized_range  # slow to import

        ranking = self.ranking
        if len(ranking) < 2 or not self._influences:
            return []
        # The `p_value` of a pair whose gap is just the critical range.
        least = math.erfc(studentized_range.ppf(1 - _LEVEL, len(ranking), math.inf) / 2)
        return [model for model in ranking[1:] if self.difference(model, ranking[0]).p_value >= least]

    def difference(self, first: str, second: str) -> Difference:
        """The frontier integral of the `first` model minus that of the `second`, with a paired test."""
        if unknown := [model for model in (first, second) if model not in self.reports]:
            raise ValueError(f"There is no model {unknown[0]!r}, only {list(self.reports)}.")
        if not self._influences:
            raise ValueError("Differences are those of the frontier integral. Add a `FrontierIntegral` to `metrics`.")
        influences = self._influences[first].minus(self._influences[second])
        return Difference.of(self._integral(first).value - self._integral(second).value, influences, World(CPU))

    def to_dict(self) -> dict[str, Any]:
        """As strict JSON can hold it. `differences` are those of each scored model from the best."""
        ranking = self.ranking
        others = ranking[1:] if self._influences else []
        return {
            "best": self.best,
            "ranking": ranking,
            "tied_with_best": self.tied_with_best,
            "differences": {model: self.difference(model, ranking[0]).to_dict() for model in others},
            "num_samples": dict(self.num_samples),
            "reports": {m: {name: r.to_dict() for name, r in reports.items()} for m, reports in self.reports.items()},
        }

    def plot(self) -> tuple[Any, Any]:
        """The first metric's values with their errors, beside the models' curves. It returns `(figure, axes)`."""
        from torchmetrics_frontier.plotting.values import plot_models

        metric, higher_is_better = next(iter(self._higher_is_better.items()))
        reports = {model: self.reports[model][metric] for model in self._in_order()}
        return plot_models(reports, higher_is_better)

    def __str__(self) -> str:
        tied, models = self.tied_with_best, self._in_order()
        rows = [
            {"model": " ".join(str(m).splitlines())} | self._cells(m) | {"": self._verdict(m, tied)} for m in models
        ]
        lines = [list(rows[0]), *(list(row.values()) for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), verdict])
            for name, *numbers, verdict in lines
        ]
        return "\n".join([*map(str.rstrip, table), "", *self._footnotes()])

    __repr__ = __str__

    def _in_order(self) -> list[str]:
        return list(dict.fromkeys([*self.ranking, *self.reports]))

    def _integral(self, model: str) -> FrontierIntegralReport:
        return next(report for report in self.reports[model].values() if isinstance(report, FrontierIntegralReport))

    def _cells(self, model: str) -> dict[str, str]:
        cells = {}
        for name, report in self.reports[model].items():
            if isinstance(report, FrontierIntegralReport | CopyReport):
                cells[name] = f"{report.value:.4f} ± {report.stderr:.4f}"
                if isinstance(report, FrontierIntegralReport) and report is self._integral(model):
                    cells |= {part: f"{getattr(report, part):.4f}" for part in ("missing", "excess", "coarse", "sharp")}
            elif isinstance(report.value, float):
                cells[name] = f"{report.value:.4f}"
            elif isinstance(report.value, PRDCurve):
                cells |= {
                    f"{name} F8": f"{report.value.f_beta(8):.4f}",
                    f"{name} F1/8": f"{report.value.f_beta(1 / 8):.4f}",
                }
        return cells

    def _verdict(self, model: str, tied: list[str]) -> str:
        if model not in self.ranking:
            return "not scored"
        rates = [report for report in self.reports[model].values() if isinstance(report, CopyReport)]
        verdicts = {
            "best": model == self.best and len(self.reports) > 1,
            "cannot be told from the best": model in tied,
            "copies its training data": any(
                rate.p_value <= _LEVEL_OF_COPYING or rate.value > _MOSTLY_COPIES for rate in rates
            ),
        }
        return ", but ".join(verdict for verdict, holds in verdicts.items() if holds)

    def _footnotes(self) -> Iterator[str]:
        reports = list(self.reports[self._in_order()[0]].values())
        sized = next((report for report in reports if not isinstance(report, CopyReport)), None)
        if sized is None:  # a copy rate takes all of a model's samples
            yield f"Each model's samples against {reports[0].num_real:,} real ones."
            return
        yield f"Each model's {sized.num_fake:,} samples against {sized.num_real:,} real ones."
        if cut := [f"{model} has {n:,}" for model, n in self.num_samples.items() if n > sized.num_fake]:
            yield f"For equal sizes, models with more samples were scored on a random subset ({', '.join(cut)})."
        if self._influences:
            yield "± is the standard error of one value. Models are told apart by a sharper, paired test."
