"""Reports of the two-sample metrics: how sure the value is, and where the model goes wrong."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.estimation.estimators import Counts, missing_mass
from torchmetrics_frontier.estimation.integral import integral_terms, jackknife
from torchmetrics_frontier.estimation.permutation import p_value
from torchmetrics_frontier.quantization.pipeline import Quantized
from torchmetrics_frontier.quantization.protocol import FittedQuantizer

Value = float | FrontierCurve | PRDCurve
Curve = FrontierCurve | MAUVECurve | PRDCurve
_NUM_CELLS = 5
_NUM_EXAMPLES = 8


class Example(NamedTuple):
    """A row, by the rank that was fed it and its position among that side's rows there."""

    rank: int
    position: int


@dataclass(frozen=True)
class Cell:
    """A cell of the first run, with its term of the plug-in frontier integral.

    The `examples` are real rows for a missing cell, and fake rows for an excess one.
    """

    index: int
    contribution: float
    num_real: int
    num_fake: int
    examples: tuple[Example, ...]


@dataclass(frozen=True)
class TwoSampleReport:
    """The value of a two-sample metric, with what is needed to read it.

    Attributes:
        name: The metric's class.
        value: What `compute` returns, with a scalar as a float.
        p_value: Of the permutation test of P = Q, or `None` if the test is not valid for the quantizer.
        spread: The standard deviation over runs (of a curve, the largest). NaN for a single run.
        num_real: The real rows that were counted, over all ranks.
        num_fake: Likewise for the fake rows.
        num_distinct_fake: Far below `num_fake` if the generator has collapsed.
        num_clusters: The number of cells.
        num_runs: The number of independent quantizations.
        unseen_real_mass: Good's estimate of the real probability in cells that no real row fell into.
        unseen_fake_mass: Likewise for the model.
        missing_cells: The cells where the model most lacks mass, worst first.
        excess_cells: The cells where it most has too much.
        real_counts: The first run's counts, without the cells that are empty on both sides.
        fake_counts: Likewise for the fake rows.
        curve: The metric's curve, also when `value` is a scalar.
        quantizer: The fitted cells, for reuse as `quantizer=`.
    """

    name: str
    value: Value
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
    real_counts: tuple[int, ...] = field(repr=False)
    fake_counts: tuple[int, ...] = field(repr=False)
    curve: Curve = field(repr=False, compare=False)
    quantizer: FittedQuantizer | None = field(repr=False, compare=False)

    def __str__(self) -> str:
        test = "not valid for this quantizer" if self.p_value is None else f"{self.p_value:.3f}"
        spread = f", s.d. {self.spread:.4f} between them" if self.num_runs > 1 else ""
        lines = [
            *self._headline(),
            f"  p-value of P = Q: {test}",
            f"  rows: {self.num_real:,} real, {self.num_fake:,} fake ({self.num_distinct_fake:,} distinct)",
            f"  cells: {self.num_clusters:,}; runs: {self.num_runs}{spread}",
            f"  unseen mass: {self.unseen_real_mass:.4f} real, {self.unseen_fake_mass:.4f} fake",
        ]
        for kind, side, cells in (("missing", "real", self.missing_cells), ("excess", "fake", self.excess_cells)):
            for cell in cells[:3]:
                examples = " ".join(f"{rank}:{position}" for rank, position in cell.examples[:4])
                lines.append(
                    f"  {kind} cell {cell.index}: {cell.num_real:,} real, {cell.num_fake:,} fake; "
                    f"see {side} rows (rank:position) {examples}"
                )
        return "\n".join(lines)

    def _headline(self) -> list[str]:
        if isinstance(self.value, float):
            return [f"{self.name}: {self.value:.4f}"]
        ranges = [
            f"{name.replace('_', ' ')} up to {column.max():.4f}"
            for name, column in zip(self.value._fields[:2], self.value, strict=False)
        ]
        return [f"{self.name}: {', '.join(ranges)}"]


@dataclass(frozen=True)
class FrontierIntegralReport(TwoSampleReport):
    """A `TwoSampleReport` with the frontier integral's error and parts.

    Attributes:
        stderr: The jackknife's standard error. It covers sampling, but not what the cells hide.
        missing: The part of the value from cells where the model has too little mass.
        excess: The part from cells where it has too much. The two add up to the value.
    """

    value: float
    stderr: float
    missing: float
    excess: float

    def _headline(self) -> list[str]:
        return [
            f"{self.name}: {self.value:.4f} ± {self.stderr:.4f} (standard error)",
            f"  missing: {self.missing:.4f} (too little mass), excess: {self.excess:.4f} (too much)",
        ]


def describe(
    name: str,
    quantized: Quantized,
    score: Callable[[Sequence[Counts]], Value],
    curve: Curve,
    seed: int,
    world: World,
) -> TwoSampleReport:
    """Build the report from the counts, without another fit. Every rank must call it."""
    runs = quantized.runs
    first = runs[0] if runs else Counts(np.empty(0), np.empty(0))
    unseen = [float(np.mean([missing_mass(run[side]) for run in runs])) if runs else math.nan for side in range(2)]
    test = math.nan if not runs else p_value(first, seed) if quantized.is_testable else None
    missing_cells, excess_cells = _worst_cells(quantized, world) if runs else ((), ())
    return TwoSampleReport(
        name=name,
        value=score(runs),
        p_value=test,
        spread=_spread([score([run]) for run in runs]),
        num_real=quantized.num_real,
        num_fake=quantized.num_fake,
        num_distinct_fake=quantized.num_distinct_fake,
        num_clusters=quantized.quantizer.cells.num_cells if quantized.quantizer else 0,
        num_runs=len(runs),
        unseen_real_mass=unseen[0],
        unseen_fake_mass=unseen[1],
        missing_cells=missing_cells,
        excess_cells=excess_cells,
        real_counts=tuple(map(int, first.real)),
        fake_counts=tuple(map(int, first.fake)),
        curve=curve,
        quantizer=quantized.quantizer,
    )


def standard_error(quantized: Quantized, world: World) -> float:
    """The jackknife's standard error of the mean over runs. Every rank must call it.

    Each row's influence is averaged over the runs before it is squared. Averaging the runs' variances instead would
    ignore the noise that averaging removes, and be twice too high in many dimensions.
    """
    if not quantized.runs:
        return math.nan
    influences = [jackknife(run).influences for run in quantized.runs]

    def local_variance() -> float:
        by_side = (
            np.mean([run[side][cells] for run, cells in zip(influences, local, strict=True)], 0)
            for side, local in enumerate(quantized.local_cells)
        )
        return float(sum(np.square(rows).sum() for rows in by_side))

    return math.sqrt(sum(world.gather(local_variance)))


def _spread(values: list[Value]) -> float:
    if len(values) < 2:
        return math.nan
    points = [torch.stack(value[:2]).numpy() if isinstance(value, tuple) else np.array(value) for value in values]
    with np.errstate(invalid="ignore"):  # an exclusive frontier can be infinite
        return float(np.std(points, 0, ddof=1).max())


def _worst_cells(quantized: Quantized, world: World) -> list[tuple[Cell, ...]]:
    real, fake = quantized.runs[0]
    p, q = real / real.sum(), fake / fake.sum()
    terms = integral_terms(p, q)
    order = np.argsort(-terms, kind="stable")
    worst = [order[surplus[order]][:_NUM_CELLS].tolist() for surplus in (p > q, p < q)]

    def local_examples() -> dict[int, list[Example]]:
        return {
            index: [Example(world.rank, int(i)) for i in np.flatnonzero(cells[0] == index)[:_NUM_EXAMPLES]]
            for cells, indices in zip(quantized.local_cells, worst, strict=True)
            for index in indices
        }

    by_rank = world.gather(local_examples)

    def cell(index: int) -> Cell:
        examples = tuple(example for local in by_rank for example in local[index])[:_NUM_EXAMPLES]
        return Cell(index, float(terms[index]), int(real[index]), int(fake[index]), examples)

    return [tuple(map(cell, indices)) for indices in worst]
