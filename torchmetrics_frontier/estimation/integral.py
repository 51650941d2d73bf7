"""The frontier integral on cells (Liu et al. 2021), and its delete-one jackknife."""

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
    return np.where(gap < 0.01, mean * np.polyval(_SERIES, gap), mean - overlap)


class Jackknife(NamedTuple):
    """The bias-corrected terms, for each side and cell the influence of one row there, and the plain terms.

    The variance of the integral is the sum of the squared influences of all rows.
    """

    terms: Floats
    influences: Floats
    plug_in: Floats


def jackknife(counts: Counts, groups: NDArray[np.int64] | None = None) -> Jackknife:
    """All rows of a cell give the same leave-one-out value, so this costs O(k).

    With `groups`, the cells of each group belong to an integral of their own.
    """
    estimators.require_whole("The jackknife", *counts)
    sides, index = np.stack(counts), np.zeros(len(counts.real), np.int64) if groups is None else groups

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
    return Jackknife(terms + corrections.sum(0), influences, terms)


def variance(counts: Counts) -> float:
    """The jackknife's, of the frontier integral."""
    return float((np.stack(counts) * jackknife(counts).influences ** 2).sum())


class Integrals(NamedTuple):
    plug_in: Floats
    corrected: Floats


def integrals(runs: Sequence[Counts]) -> Integrals:
    """Of each run, without and with the jackknife."""
    groups = np.repeat(np.arange(len(runs)), [len(run.real) for run in runs])
    found = jackknife(Counts(*np.hstack([np.stack(run) for run in runs])), groups)
    return Integrals(*(np.bincount(groups, terms, len(runs)).astype(float) for terms in (found.plug_in, found.terms)))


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
