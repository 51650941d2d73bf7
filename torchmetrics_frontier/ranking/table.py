"""The result of `compare`."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy from scipy.stats import studentized_range

from torchmetrics_frontier._runtime.serialization import plain
from torchmetrics_frontier.explaining.findings import Finding
from torchmetrics_frontier.metrics.guests import ValueReport
from torchmetrics_frontier.neighbours.prdc import PRDCReport
from torchmetrics_frontier.neighbours.report import CopyReport
from torchmetrics_frontier.ranking import exports, page
from torchmetrics_frontier.ranking.columns import Sheet, columns_of, numbers_in, standing
from torchmetrics_frontier.ranking.examples import Examples
from torchmetrics_frontier.ranking.runs import Integrals
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.two_sample.uncertainty import Difference
lazy from torchmetrics_frontier.plotting.samples import plot_named
lazy from torchmetrics_frontier.plotting.values import plot_models

ModelReport = TwoSampleReport | CopyReport | PRDCReport | ValueReport
#: The chance that any of several equally good models is told from the best of them.
_LEVEL = 0.05
#: Stricter, since it is a graver thing to say of a model.
_LEVEL_OF_COPYING = 0.01
#: Copies of a handful of rows prove nothing by chance alone, however many they are.
_MOSTLY_COPIES = 0.5
_CLASSES_LISTED, _FINDINGS_LISTED = 10, 5


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several models' reports against one reference. It prints as a table, best first.

    Attributes:
        reports: By model and then by metric. For `Runs`, the values and curves are means, and the rest is the first
            run's.
        runs: By model, those of each of its runs.
        num_samples: How many samples each model came with. All were scored on as many as the smallest has.
        causes: By model, why it could not be scored.
        findings: By model, what `explain` finds, if the samples are tables or texts. For `Runs`, in the first run.
        origin: A sentence on what made the rows.
    """

    reports: Mapping[str, Mapping[str, ModelReport]]
    runs: Mapping[str, Sequence[Mapping[str, ModelReport]]]
    num_samples: Mapping[str, int]
    causes: Mapping[str, str]
    findings: Mapping[str, Sequence[Finding]]
    _higher_is_better: Mapping[str, bool | None]
    _integrals: Mapping[str, Integrals] = field(compare=False)
    _examples: Mapping[str, Examples] = field(compare=False)
    origin: str = field(compare=False)

    @property
    def ranking(self) -> list[str]:
        """The models from best to worst by the first metric, without those that could not be scored.

        A model must not win by copying. So a frontier integral has any copy rate added to it, as in the callback, and
        by any other metric the models that copy come last.
        """
        metric, is_descending = next(iter(self._higher_is_better.items()))

        def badness(model: str) -> tuple[bool, float]:
            report: Any = self.reports[model][metric]
            if isinstance(report, FrontierIntegralReport):
                return False, report.value + self._copy_rate(model).value
            return self._copies(model), -report.value if is_descending else standing(report, report.value)

        return sorted((model for model in self.reports if model not in self.causes), key=badness)

    @property
    def best(self) -> str | None:
        """The first of the `ranking`, or `None` if no model could be scored."""
        return next(iter(self.ranking), None)

    @property
    def tied_with_best(self) -> list[str]:
        """The other models whose frontier integral cannot be told from the best's. It is empty without that metric.

        The best of many is better partly by luck, so this takes Tukey's range test, and not each pair's `p_value`. A
        model that copies is never tied with one that does not.
        """
        if len(ranking := self.ranking) < 2 or not self._integrals:
            return []
        # The `p_value` of a pair whose gap is just the critical range.
        least = math.erfc(studentized_range.ppf(1 - _LEVEL, len(ranking), math.inf) / 2)
        alike = (model for model in ranking[1:] if self._copies(model) == self._copies(ranking[0]))
        return [model for model in alike if self.difference(model, ranking[0]).p_value >= least]

    def difference(self, first: str, second: str) -> Difference:
        """The frontier integral of the `first` model minus that of the `second`, with a paired test.

        For `Runs` it is that of their means, and covers their spread.
        """
        if unknown := [model for model in (first, second) if model not in self.reports]:
            raise ValueError(f"There is no model {unknown[0]!r}, only {list(self.reports)}.")
        if not self._integrals:
            raise ValueError("Differences are those of the frontier integral. Add a `FrontierIntegral` to `metrics`.")
        return self._integrals[first].minus(self._integrals[second])

    def to_dict(self) -> dict[str, Any]:
        """A summary that strict JSON can hold, with the models' names as strings.

        `differences` are those of each scored model from the best, and `examples` names the missed, invented and copied
        samples. Curves, cells and all but the ten worst classes are left to each report's own `to_dict()`.
        """
        ranking = self.ranking
        summary = {
            "best": str(ranking[0]) if ranking else None,
            "ranking": list(map(str, ranking)),
            "tied_with_best": list(map(str, self.tied_with_best)),
            "causes": dict(self.causes),
            "differences": {model: self.difference(model, ranking[0]) for model in ranking[1:] if self._integrals},
            "num_samples": dict(self.num_samples),
            "reports": {m: {name: _summary(r) for name, r in own.items()} for m, own in self.reports.items()},
            "runs": {m: list(map(_main_numbers, runs)) for m, runs in self.runs.items() if len(runs) > 1},
            "findings": {model: list(found[:_FINDINGS_LISTED]) for model, found in self.findings.items()},
            "examples": {model: self._examples[model].names() for model in ranking},
        }
        return dict(plain(summary))

    def to_markdown(self) -> str:
        """The main columns as a Markdown table, with the best of each in bold."""
        return exports.as_markdown(self._sheet())

    def to_latex(self) -> str:
        """The main columns as a `tabular` for the booktabs package, with the best of each in bold."""
        return exports.as_latex(self._sheet())

    def to_pandas(self) -> Any:
        """A `DataFrame` with a row for each model. A column's standard errors follow it, as `<name>_stderr`."""
        return exports.as_frame(self._sheet(), self._in_order())

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One page that needs no network, with the table, the verdicts, charts, the worst classes and examples.

        Args:
            path: A file to write it to.

        Returns:
            The page.
        """
        models = self._in_order()
        reports = [
            self._first(model, FrontierIntegralReport) or self._first(model, TwoSampleReport) for model in models
        ]
        text = page.render(self._sheet(), reports, [self._examples[model] for model in models], self.origin)
        if path is not None:
            (target := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text, encoding="utf-8", errors="replace")
        return text

    def plot(self) -> tuple[Any, Any]:
        """The first metric's values with their errors, beside the models' curves. It returns `(figure, axes)`."""
        (metric, higher_is_better), models = next(iter(self._higher_is_better.items())), self._in_order()
        copy_rates = [self._copy_rate(model).value if self._copies(model) else 0.0 for model in models]
        return plot_models({model: self.reports[model][metric] for model in models}, bool(higher_is_better), copy_rates)

    def plot_examples(self, model: str) -> tuple[Any, Any] | None:
        """A model's missed, invented and copied samples. It returns `(figure, axes)`, or `None` without any."""
        missed, invented, copied = self._examples[model]
        rows = {"missed\nreal": missed, "invented\nfake": invented}
        if self._copies(model):
            rows |= {
                "copied\nfake": tuple(pair.fake for pair in copied),
                "its training\nsample": tuple(pair.train for pair in copied),
            }
        shown = {label: row for label, row in rows.items() if row and all(item.shown is not None for item in row)}
        return plot_named(shown) if shown else None

    def __str__(self) -> str:
        return exports.as_text(self._sheet())

    __repr__ = __str__

    def _in_order(self) -> list[str]:
        return list(dict.fromkeys([*self.ranking, *self.reports]))

    def _first(self, model: str, kind: Any) -> Any:
        return next((report for report in self.reports[model].values() if isinstance(report, kind)), None)

    def _copy_rate(self, model: str) -> CopyReport:
        """0 if it is not known."""
        rate: CopyReport | None = self._first(model, CopyReport)
        return CopyReport(0.0) if rate is None or math.isnan(rate.value) else rate

    def _copies(self, model: str) -> bool:
        return self._copy_rate(model).p_value <= _LEVEL_OF_COPYING or self._copy_rate(model).value > _MOSTLY_COPIES

    def _sheet(self) -> Sheet:
        models, tied = self._in_order(), self.tied_with_best
        columns = columns_of([self.reports[m] for m in models], [self.runs[m] for m in models], self._higher_is_better)
        return Sheet(
            names=[_on_one_line(model) for model in models],
            remarks=[_on_one_line(self._remark(model, tied)) for model in models],
            causes=[self.causes.get(model, "") for model in models],
            copiers=[row for row, model in enumerate(models) if self._copies(model)],
            columns=list(columns),
            findings=[[_on_one_line(one) for one in self.findings.get(m, ())[:_FINDINGS_LISTED]] for m in models],
            notes=[_on_one_line(note) for note in self._footnotes()],
        )

    def _remark(self, model: str, tied: list[str]) -> str:
        if model in self.causes:
            return f"not scored: {self.causes[model]}"
        remarks = {
            "best": model == self.best and len(self.reports) > 1,
            "cannot be told from the best": model in tied,
            "copies its training data": self._copies(model),
        }
        return ", but ".join(remark for remark, holds in remarks.items() if holds)

    def _footnotes(self) -> Iterator[str]:
        if self.best is None:
            return
        reports = list(self.reports[self.best].values())
        sized = next((report for report in reports if not isinstance(report, CopyReport)), None)
        if sized is None:  # a copy rate takes all of a model's samples
            yield f"Each model's samples against {reports[0].num_real:,} real ones."
            return
        yield f"Each model's {sized.num_fake:,} samples against {sized.num_real:,} real ones."
        if cut := [f"{model} has {n:,}" for model, n in self.num_samples.items() if n > sized.num_fake]:
            yield f"For equal sizes, models with more samples were scored on a random subset ({', '.join(cut)})."
        if counts := [f"{model} has {len(runs)}" for model, runs in self.runs.items() if len(runs) > 1]:
            yield f"With several runs, a value is their mean, and ± its standard error ({', '.join(counts)})."
        if self._integrals:
            yield "± is the standard error of one value. Models are told apart by a sharper, paired test."
        if isinstance(reports[0], FrontierIntegralReport) and self._first(self.best, CopyReport):
            yield "The order is by the frontier integral plus the copy rate."


def _on_one_line(text: object) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in str(text))


def _main_numbers(reports: Mapping[str, ModelReport]) -> dict[str, float]:
    return {key: value for name, report in reports.items() for key, value in numbers_in(name, report).items()}


def _summary(report: ModelReport) -> dict[str, Any]:
    """The fields that are one number or sentence, the values by blur and the worst classes."""
    summary = {name: value for name, value in vars(report).items() if isinstance(value, float | int | str | None)}
    if not isinstance(report, TwoSampleReport):
        return summary
    summary.pop("quantizer", None)
    is_scalar = isinstance(report.value, float)
    values = {"by_blur": report.by_blur} if is_scalar else {k.strip(): v for k, v in numbers_in("", report).items()}
    return summary | values | {"classes": dict(list(report.classes.items())[:_CLASSES_LISTED])}
