"""The frontier integral within each class, from the cells that the whole has been counted in."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.data.sample_sets import SIDES
from torchmetrics_frontier.estimation.cells import TOO_MANY_SINGLES, design_effect
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import jackknife
from torchmetrics_frontier.quantizers.counting import UNCOUNTED
from torchmetrics_frontier.two_sample.conditions import Classes
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS, Evaluation


@dataclass(frozen=True)
class ClassResult:
    """The frontier integral between one class's real and fake samples.

    It is 1 if a side lacks the class, and otherwise NaN if a side has fewer than 10 of its rows.

    Attributes:
        value: The frontier integral.
        stderr: Its standard error.
        num_real: The class's real rows.
        num_fake: Its fake rows.
    """

    value: float
    stderr: float
    num_real: int
    num_fake: int


def by_class(evaluation: Evaluation, world: World) -> dict[int | str, ClassResult]:
    """By label, worst first. Every rank must call it."""
    classes = evaluation.classes
    if classes is None:
        return {}
    real, fake = (classes.counts[side] for side in SIDES)
    is_scored = np.minimum(real, fake) >= MIN_ROWS
    values, errors = _within(evaluation, classes, is_scored, world)
    is_lacking = classes.is_lacking("real") | classes.is_lacking("fake")
    values, errors = np.where(is_lacking, 1.0, values), np.where(is_lacking, 0.0, errors)
    return {
        int(classes.labels[i]): ClassResult(float(values[i]), float(errors[i]), int(real[i]), int(fake[i]))
        for i in np.argsort(-values, kind="stable")
    }


def _within(
    evaluation: Evaluation, classes: Classes, is_scored: NDArray[np.bool_], world: World
) -> tuple[Floats, Floats]:
    """The values and their errors, from all levels of blur or from the first run."""
    tally, size = evaluation.tally, len(is_scored)
    weights, stride = np.array(tally.weights or (1.0,)), 1 + max(len(run.real) for run in tally.counts)
    # Groups make a class's bias and variance as many times as large as those of the whole.
    repeats = design_effect(tally.counts[-1])
    # A place is a number for a level, a class and a cell.
    places, firsts = {}, size * np.arange(len(weights))[:, None]
    for side, cells in tally.local_cells.items():
        cells, own = cells[: len(weights)], classes.local[side]
        counts = evaluation.sets[side].shard.is_counted & (cells != UNCOUNTED) & is_scored[own]
        places[side] = np.where(counts, (firsts + own) * stride + cells, UNCOUNTED)

    def local() -> list[tuple[int, Integers, Integers]]:
        return [
            (SIDES.index(side), *np.unique(own[own != UNCOUNTED], return_counts=True)) for side, own in places.items()
        ]

    def estimate(by_rank: list[list[tuple[int, Integers, Integers]]]) -> tuple[Floats, Integers, Floats]:
        parts = [part for parts in by_rank for part in parts]
        occupied = np.unique(np.concatenate([own for _, own, _ in parts]))
        table = np.zeros((2, len(occupied)))
        for side, own, numbers in parts:
            table[side, np.searchsorted(occupied, own)] += numbers
        groups, is_single = occupied // stride, table.sum(0) == 1
        is_single &= np.bincount(groups, is_single)[groups] > TOO_MANY_SINGLES * np.bincount(groups)[groups]
        joined, index = np.unique(np.where(is_single, (groups + 1) * stride - 1, occupied), return_inverse=True)
        counts, groups = Counts(*table).merged(index), joined // stride
        terms, influences, plug_in = jackknife(counts, groups)
        terms, influences = plug_in + repeats * (terms - plug_in), math.sqrt(repeats) * influences
        # With very many rows, a level may hold none of a small class on one side.
        sizes, values = np.split([np.bincount(groups, part, firsts.size * size) for part in (*counts, terms)], [2])
        shares = sizes.all(0).reshape(-1, size) * weights[:, None]
        shares = (shares / np.where(shares.any(0), shares.sum(0), math.nan)).ravel()
        return (shares * values[0]).reshape(-1, size).sum(0), occupied, (influences * shares[groups])[:, index]

    values, occupied, influences = world.reduce(local, estimate)

    def variances() -> Floats:
        total = np.zeros(size)
        for side, own in places.items():
            by_level = np.append(influences[SIDES.index(side)], 0.0)[np.searchsorted(occupied, own)] * (
                own != UNCOUNTED
            )
            total += np.bincount(classes.local[side], by_level.sum(0) ** 2, size)
        return total

    return values.clip(0, 1), np.where(np.isnan(values), math.nan, np.sqrt(np.sum(world.gather(variances), 0)))
