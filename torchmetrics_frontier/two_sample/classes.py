"""The frontier integral within each class, from the cells that the whole has been counted in."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.estimation.integral import IntegralScore, variance
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally
from torchmetrics_frontier.two_sample.conditions import Classes
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS, SIDES, Evaluation, as_runs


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


def by_class(evaluation: Evaluation, world: World) -> dict[int, ClassResult]:
    """By label, worst first. Every rank must call it."""
    classes = evaluation.classes
    if classes is None:
        return {}
    real, fake = (classes.counts[side] for side in SIDES)
    is_scored = np.minimum(real, fake) >= MIN_ROWS
    best, coarse = (_within(t, classes, is_scored, evaluation, world) for t in (evaluation.best, evaluation.coarse))
    # As for the whole, far classes stay in order.
    limits = evaluation.refinement.limit(coarse[0], np.ones(len(real)))
    values, errors = np.minimum(best[0], limits), np.where(limits == coarse[0], coarse[1], best[1])
    is_lacking = classes.is_lacking("real") | classes.is_lacking("fake")
    values, errors = np.where(is_lacking, 1.0, values), np.where(is_lacking, 0.0, errors)
    return {
        int(classes.labels[i]): ClassResult(float(values[i]), float(errors[i]), int(real[i]), int(fake[i]))
        for i in np.argsort(-values, kind="stable")
    }


def _within(
    tally: Tally, classes: Classes, is_scored: NDArray[np.bool_], evaluation: Evaluation, world: World
) -> Floats:
    """The values and the errors, in shape (2, classes), from the first run."""
    stride = len(tally.runs[0]["real"])

    def local() -> list[tuple[int, Integers, Integers]]:
        parts = []
        for side, cells in tally.local_cells.items():
            counts = evaluation.sets[side].shard.is_counted & (cells[0] != UNCOUNTED) & is_scored[classes.local[side]]
            pairs, numbers = np.unique((classes.local[side] * stride + cells[0])[counts], return_counts=True)
            parts.append((SIDES.index(side), pairs, numbers))
        return parts

    def estimate(by_rank: list[list[tuple[int, Integers, Integers]]]) -> Floats:
        parts = [part for parts in by_rank for part in parts]
        pairs = np.unique(np.concatenate([pairs for _, pairs, _ in parts]))
        table = np.zeros((2, len(pairs)), np.int64)
        for side, own_pairs, numbers in parts:
            table[side, np.searchsorted(pairs, own_pairs)] += numbers
        results = np.full((2, len(is_scored)), math.nan)
        indices, starts = np.unique(pairs // stride, return_index=True)
        for index, counts in zip(indices, np.split(table, starts[1:], 1), strict=False):
            if counts.any(1).all():
                runs = as_runs(Tally([dict(zip(SIDES, counts, strict=True))]).with_single_rows_joined())
                results[:, index] = IntegralScore("jackknife")(runs), math.sqrt(variance(runs[0]))
        return results

    return world.reduce(local, estimate)
