"""The frontier integral on cells (Liu et al. 2021), and its jackknife."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier.estimation import estimators
from torchmetrics_frontier.estimation.curves import FrontierCurve, FrontierScore
from torchmetrics_frontier.estimation.estimators import Counts, EstimatorOption, Floats, Levels, Run, levels_of

IntegralEstimatorOption = Literal["jackknife"] | EstimatorOption
_SERIES = [2 / (4 * j * j - 1) for j in range(8, 0, -1)] + [0.0]


def integral_terms(p: Floats, q: Floats) -> Floats:
    """Each cell's share of the integral, (p + q)/2 − pq·ln(p/q)/(p − q).

    That form cancels as p → q, where the series (p + q)/2 · Σ 2δ^(2j)/(4j² − 1) in δ = (p − q)/(p + q) takes over.
    """
    mean = (p + q) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        gap = ((p - q) / (p + q)) ** 2
        overlap = np.where((p > 0) & (q > 0), p * q * ((np.log(p) - np.log(q)) / (p - q)), 0.0)
    return np.asarray(np.where(gap < 0.01, mean * np.polyval(_SERIES, gap), mean - overlap))


class Jackknife(NamedTuple):
    """The bias-corrected terms, for each side and cell the influence of one row there, and the plain terms.

    The variance of the integral is the sum of the squared influences of all rows.
    """

    terms: Floats
    influences: Floats
    plug_in: Floats


def jackknife(counts: Counts, parts: NDArray[np.int64] | None = None) -> Jackknife:
    """All rows of a cell give the same leave-one-out value, so this costs O(k).

    With `parts`, the cells of each part belong to an integral of their own. The influences are those of independent
    rows, so they must be summed within any units before they are squared.
    """
    estimators.require_whole("The jackknife", *counts)
    sides, index = counts.sides, np.zeros(len(counts.real), np.int64) if parts is None else parts

    def totals(values: Floats) -> Floats:
        return np.stack([np.bincount(index, side)[index] for side in values])

    sizes = totals(sides)
    shares, others = sides / sizes.clip(min=1), (sizes - 1).clip(min=1)
    terms = integral_terms(*shares)
    if_left_elsewhere = integral_terms(sides / others, shares[::-1])
    change_if_left_here = integral_terms(np.maximum(sides - 1, 0) / others, shares[::-1]) - if_left_elsewhere
    spare = (sizes - 1).clip(min=0)
    corrections = spare * (terms - if_left_elsewhere - shares * change_if_left_here)
    influences = np.sqrt(spare / sizes.clip(min=1)) * (change_if_left_here - totals(shares * change_if_left_here))
    correction = corrections.sum(0) if counts.by_unit is None else _correction_by_units(counts.by_unit, terms)
    return Jackknife(terms + correction, influences, terms)


def _correction_by_units(table: Floats, terms: Floats) -> Floats:
    """Leaves out each unit on both sides at once, with the weights of Busing et al. 1999 for unequal units."""
    table = table[:, table.any((0, 2))]
    sizes = table.sum(2, keepdims=True)
    totals = sizes.sum(1, keepdims=True)
    shares = sizes / totals.clip(min=1)
    weights = (1 - np.square(shares).sum(0) / shares.sum(0)) * (sizes < totals).all(0)
    without = integral_terms(*(table.sum(1, keepdims=True) - table) / (totals - sizes).clip(min=1))
    return np.asarray((weights * (terms - without)).sum(0))


def variance(counts: Counts) -> float:
    """The jackknife's, of the frontier integral."""
    return float((counts.sides * jackknife(counts).influences ** 2).sum())


class Integrals(NamedTuple):
    plug_in: Floats
    corrected: Floats


def integrals(runs: Sequence[Counts]) -> Integrals:
    """Of each run, without and with the jackknife."""
    found = [jackknife(run) for run in runs]
    return Integrals(np.array([one.plug_in.sum() for one in found]), np.array([one.terms.sum() for one in found]))


def _corrected(run: Run) -> Floats:
    return np.concatenate([weight * jackknife(level).terms for level, weight in levels_of(run)])


@dataclass(frozen=True)
class IntegralScore:
    """The frontier integral of one or more quantizations of the same rows."""

    name: ClassVar[str] = "FrontierIntegral"
    estimator: IntegralEstimatorOption

    def __post_init__(self) -> None:
        estimators.check_estimator(self.estimator, "jackknife")

    def __call__(self, runs: Sequence[Run]) -> float:
        if not runs:
            return math.nan
        if self.estimator != "jackknife":
            return min(1.0, float(np.mean([integral_terms(*self._estimate(run)).sum() for run in runs])))
        counts, weights = zip(*(level for run in runs for level in levels_of(run)), strict=True)
        plug_in, corrected = integrals(counts)
        if not isinstance(runs[0], Levels):  # runs are averaged before the floor, and levels after it
            plug_in, corrected, weights = plug_in.mean(keepdims=True), corrected.mean(keepdims=True), (1.0,)
        # A floor at 0 would tie good checkpoints. This one keeps them ordered.
        return min(1.0, float(np.maximum(corrected, plug_in / 100).clip(max=1) @ weights))

    def curve(self, runs: Sequence[Run]) -> FrontierCurve:
        return FrontierScore("krichevsky-trofimov", 99, "kl", None).curve(runs)

    def missing_share(self, runs: Sequence[Run]) -> float:
        """The share of the value from cells where the model has too little mass, and not too much."""
        plain, corrected = np.zeros(2), np.zeros(2)
        for run in runs:
            p, q = self._estimate(run)
            sides = np.stack([p > q, p < q])
            plain += sides @ integral_terms(p, q)
            corrected += sides @ _corrected(run)
        parts = corrected if self.estimator == "jackknife" and (corrected > 0).all() else plain
        return float(parts[0] / parts.sum()) if parts.any() else 0.5

    def _estimate(self, run: Run) -> tuple[Floats, Floats]:
        return estimators.estimate(run, "plug-in" if self.estimator == "jackknife" else self.estimator)
