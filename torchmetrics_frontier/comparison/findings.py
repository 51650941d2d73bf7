"""Reads a report out of the counts, without another fit. Every rank must call what takes a `world`."""

import math

import numpy as np
import torch

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.comparison.evaluation import SIDES, Evaluation, Score, Value
from torchmetrics_frontier.comparison.report import Cell, Example, TwoSampleReport
from torchmetrics_frontier.estimation.estimators import Counts, missing_mass
from torchmetrics_frontier.estimation.integral import integral_terms, jackknife
from torchmetrics_frontier.estimation.permutation import p_value

_NUM_CELLS = 5
_NUM_EXAMPLES = 8


def describe(evaluation: Evaluation, score: Score, seed: int, world: World) -> TwoSampleReport:
    runs = evaluation.runs
    first = runs[0] if runs else Counts(np.empty(0), np.empty(0))
    unseen = [float(np.mean([missing_mass(run[side]) for run in runs])) if runs else math.nan for side in range(2)]
    test = p_value(first, seed) if runs else math.nan
    missing_cells, excess_cells = _worst_cells(evaluation, world) if runs else ((), ())
    return TwoSampleReport(
        name=score.name,
        value=score(runs),
        p_value=test if evaluation.is_blind else None,
        spread=_spread([score([run]) for run in runs]),
        num_real=evaluation.sets["real"].size,
        num_fake=evaluation.sets["fake"].size,
        num_distinct_fake=evaluation.sets["fake"].num_distinct,
        num_clusters=evaluation.quantizer.cells.num_cells if evaluation.quantizer else 0,
        num_runs=len(runs),
        unseen_real_mass=unseen[0],
        unseen_fake_mass=unseen[1],
        missing_cells=missing_cells,
        excess_cells=excess_cells,
        real_counts=tuple(map(int, first.real)),
        fake_counts=tuple(map(int, first.fake)),
        curve=score.curve(runs),
        quantizer=evaluation.quantizer,
    )


def standard_error(evaluation: Evaluation, world: World) -> float:
    """The jackknife's standard error of the mean over runs.

    Each row's influence is averaged over the runs before it is squared. Averaging the runs' variances instead would
    ignore the noise that averaging removes, and be twice too high in many dimensions.
    """
    if not evaluation.runs:
        return math.nan
    influences = [dict(zip(SIDES, jackknife(run).influences, strict=True)) for run in evaluation.runs]

    def local_variance() -> float:
        by_side = (
            np.mean([run[side][cells] for run, cells in zip(influences, local, strict=True)], 0)
            for side, local in evaluation.tally.local_cells.items()
        )
        return float(sum(np.square(rows).sum() for rows in by_side))

    return math.sqrt(sum(world.gather(local_variance)))


def _spread(values: list[Value]) -> float:
    if len(values) < 2:
        return math.nan
    points = [torch.stack(value[:2]).numpy() if isinstance(value, tuple) else np.array(value) for value in values]
    with np.errstate(invalid="ignore"):  # an exclusive frontier can be infinite
        return float(np.std(points, 0, ddof=1).max())


def _worst_cells(evaluation: Evaluation, world: World) -> list[tuple[Cell, ...]]:
    real, fake = evaluation.runs[0]
    p, q = real / real.sum(), fake / fake.sum()
    terms = integral_terms(p, q)
    order = np.argsort(-terms, kind="stable")
    worst = {"real": order[(p > q)[order]][:_NUM_CELLS].tolist(), "fake": order[(p < q)[order]][:_NUM_CELLS].tolist()}

    def local_examples() -> dict[int, list[Example]]:
        return {
            index: [Example(world.rank, int(i)) for i in np.flatnonzero(cells[0] == index)[:_NUM_EXAMPLES]]
            for side, cells in evaluation.tally.local_cells.items()
            for index in worst[side]
        }

    by_rank = world.gather(local_examples)

    def cell(index: int) -> Cell:
        examples = tuple(example for local in by_rank for example in local.get(index, []))[:_NUM_EXAMPLES]
        return Cell(index, float(terms[index]), int(real[index]), int(fake[index]), examples)

    return [tuple(map(cell, indices)) for indices in worst.values()]
