"""Reports of the two-sample metrics: how sure the value is, and where the model goes wrong."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torchmetrics_frontier._runtime.serialization import NOT_DATA, Report
from torchmetrics_frontier.estimation.curves import PRDCurve
from torchmetrics_frontier.two_sample.classes import ClassResult
from torchmetrics_frontier.two_sample.evaluation import Curve, Value
from torchmetrics_frontier.two_sample.presets import FittedQuantizer


class Example(NamedTuple):
    """Points to a sample that was fed.

    Attributes:
        rank: The process that was fed it.
        position: Its place among that side's samples there, in the order fed.
    """

    rank: int
    position: int


@dataclass(frozen=True)
class Cell:
    """A cell of the first run, with its term of the plug-in frontier integral.

    Attributes:
        index: Its place in the report's `real_counts` and `fake_counts`.
        contribution: That term.
        num_real: The real rows in it.
        num_fake: The fake rows in it.
        examples: Up to eight of the real rows for a missing cell, and of the fake rows for an excess one.
    """

    index: int
    contribution: float
    num_real: int
    num_fake: int
    examples: tuple[Example, ...]


@dataclass(frozen=True, eq=False)
class TwoSampleReport(Report):
    """The value of a two-sample metric, with what is needed to read it.

    Attributes:
        name: The metric's class.
        value: What `compute` returns, with a scalar as a float.
        sharp: The value without blur, which says whether the samples can be told from the data at all.
        by_blur: The values at the eight levels of blur, from the coarsest to `sharp`. Without blur, only `sharp`.
        coarse: The value on the drawn cells alone, by default those of k-means, which see where the rows lie at large.
        verdict: A sentence on which kind of fault it is. MAUVE and PRD have none.
        p_value: Of the permutation test of P = Q, or `None` if the test is not valid for the quantizer.
        spread: The standard deviation of `coarse` over runs (of a curve, the largest). NaN for a single run.
        num_real: The real rows that were counted, over all ranks.
        num_fake: Likewise for the fake rows.
        num_distinct_fake: Far below `num_fake` if the generator has collapsed.
        num_clusters: The number of k-means cells. The fields down to `excess_cells`, and the counts, are theirs.
        num_runs: The number of independent quantizations.
        unseen_real_mass: Good's estimate of the real probability in cells that no real row fell into.
        unseen_fake_mass: Likewise for the model.
        missing_cells: The cells where the model most lacks mass, worst first.
        excess_cells: The cells where it most has too much.
        least_realistic: The eight distinct fake rows with the lowest estimate of ln p/q, worst first.
        least_covered: The eight distinct real rows with the highest.
        classes: If the conditions are labels, each class's own frontier integral by its label, worst first. In
            `compare`, a class that has a name goes by that.
        real_counts: The first run's counts, without the cells that are empty on both sides.
        fake_counts: Likewise for the fake rows.
        curve: The metric's curve, also when `value` is a scalar.
        coarse_curve: The same on the k-means cells alone.
        quantizer: The fitted cells, for reuse as `quantizer=`.
    """

    name: str
    value: Value
    sharp: Value
    by_blur: tuple[Value, ...] = field(repr=False)
    coarse: Value
    verdict: str
    p_value: float | None
    spread: float
    num_real: int
    num_fake: int
    num_distinct_fake: int
    num_clusters: int
    num_runs: int
    unseen_real_mass: float
    unseen_fake_mass: float
    missing_cells: tuple[Cell, ...] = field(repr=False)
    excess_cells: tuple[Cell, ...] = field(repr=False)
    least_realistic: tuple[Example, ...] = field(repr=False)
    least_covered: tuple[Example, ...] = field(repr=False)
    classes: dict[int | str, ClassResult] = field(repr=False, hash=False)
    real_counts: tuple[int, ...] = field(repr=False)
    fake_counts: tuple[int, ...] = field(repr=False)
    curve: Curve = field(repr=False, compare=False)
    coarse_curve: Curve = field(repr=False, compare=False)
    quantizer: FittedQuantizer | None = field(repr=False, compare=False, metadata=NOT_DATA)

    def __str__(self) -> str:
        test = "not valid for this quantizer" if self.p_value is None else f"{self.p_value:.3f}"
        spread = f", s.d. {self.spread:.4f} between them" if self.num_runs > 1 else ""
        headline, *parts = self._headline()
        lines = [
            headline,
            *textwrap.wrap(self.verdict, 100, initial_indent="  ", subsequent_indent="  "),
            *self._readings(),
            *parts,
            f"  p-value of P = Q: {test}",
            f"  rows: {self.num_real:,} real, {self.num_fake:,} fake ({self.num_distinct_fake:,} distinct)",
            f"  cells: {self.num_clusters:,}; runs: {self.num_runs}{spread}",
            f"  unseen mass: {self.unseen_real_mass:.4f} real, {self.unseen_fake_mass:.4f} fake",
        ]
        if self.num_runs:
            lines.append(f"  least realistic fake rows (rank:position): {_listed(self.least_realistic)}")
            lines.append(f"  least covered real rows (rank:position): {_listed(self.least_covered)}")
        for label, found in list(self.classes.items())[:3]:
            sizes = f"{found.num_real:,} real, {found.num_fake:,} fake"
            lines.append(f"  worst class {label}: {found.value:.4f} ± {found.stderr:.4f}; {sizes}")
        for kind, side, cells in (("missing", "real", self.missing_cells), ("excess", "fake", self.excess_cells)):
            for cell in cells[:3]:
                lines.append(
                    f"  {kind} cell {cell.index}: {cell.num_real:,} real, {cell.num_fake:,} fake; "
                    f"see {side} rows {_listed(cell.examples)}"
                )
        return "\n".join(lines)

    def _readings(self) -> Iterator[str]:
        if not (isinstance(self.value, float) and self.num_runs):
            return
        if self.sharp != self.value:
            yield f"  sharp: {self.sharp:.4f} (without blur)"
            yield f"  by blur, coarsest first: {' '.join(f'{level:.3f}' for level in self.by_blur)}"
        if self.coarse != self.value:
            yield f"  coarse: {self.coarse:.4f} (on k-means cells alone)"

    def _headline(self) -> list[str]:
        if isinstance(self.value, float):
            return [f"{self.name}: {self.value:.4f}"]
        if isinstance(self.value, PRDCurve):
            recall, precision = self.value.f_beta(8), self.value.f_beta(1 / 8)
            return [f"{self.name}: F₈ = {recall:.4f} (recall), F₁/₈ = {precision:.4f} (precision)"]
        ranges = [
            f"{name.replace('_', ' ')} up to {column.max():.4f}"
            for name, column in zip(self.value._fields[:2], self.value, strict=False)
        ]
        return [f"{self.name}: {', '.join(ranges)}"]


@dataclass(frozen=True, eq=False)
class FrontierIntegralReport(TwoSampleReport):
    """A `TwoSampleReport` with the frontier integral's error and parts.

    Attributes:
        stderr: The standard error. It covers sampling and the variation of the fit, but not what the cells hide.
        missing: The part of the value from cells where the model has too little mass.
        excess: The part from cells where it has too much. The two add up to the value.
    """

    value: float
    sharp: float
    by_blur: tuple[float, ...] = field(repr=False)
    coarse: float
    stderr: float
    missing: float
    excess: float

    def _headline(self) -> list[str]:
        return [
            f"{self.name}: {self.value:.4f} ± {self.stderr:.4f} (standard error)",
            f"  missing: {self.missing:.4f} (too little mass), excess: {self.excess:.4f} (too much)",
        ]


def _listed(examples: tuple[Example, ...]) -> str:
    return " ".join(f"{rank}:{position}" for rank, position in examples[:4])
