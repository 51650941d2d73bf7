"""The frontier integral on cells (Liu et al. 2021), and its delete-one jackknife."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from torchmetrics_frontier.estimation import estimators
from torchmetrics_frontier.estimation.curves import FrontierCurve, FrontierScore
from torchmetrics_frontier.estimation.estimators import Counts, EstimatorOption, Floats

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
    """The bias-corrected terms, and for each side and cell the influence of one row there.

    The variance of the integral is the sum of the squared influences of all rows.
    """

    terms: Floats
    influences: Floats


def jackknife(counts: Counts) -> Jackknife:
    """All rows of a cell give the same leave-one-out value, so this costs O(k)."""
    estimators.require_whole("The jackknife", *counts)
    terms = integral_terms(counts.real / counts.real.sum(), counts.fake / counts.fake.sum())
    corrected, influences = terms.copy(), np.zeros((2, len(terms)))
    for side, (own, other) in enumerate((counts, counts[::-1])):
        size, fixed = own.sum(), other / other.sum()
        if size < 2:
            continue
        if_left_elsewhere = integral_terms(own / (size - 1), fixed)
        change_if_left_here = integral_terms(np.maximum(own - 1, 0) / (size - 1), fixed) - if_left_elsewhere
        share = own / size
        corrected += (size - 1) * (terms - if_left_elsewhere - share * change_if_left_here)
        influences[side] = math.sqrt((size - 1) / size) * (change_if_left_here - share @ change_if_left_here)
    return Jackknife(corrected, influences)


def variance(counts: Counts) -> float:
    """The jackknife's, of the frontier integral."""
    return float((np.stack(counts) * jackknife(counts).influences ** 2).sum())


@dataclass(frozen=True)
class IntegralScore:
    """The frontier integral of one or more quantizations of the same rows."""

    name: ClassVar[str] = "FrontierIntegral"
    estimator: IntegralEstimatorOption

    def __post_init__(self) -> None:
        estimators.check_estimator(self.estimator, "jackknife")

    def __call__(self, runs: Sequence[Counts]) -> float:
        if not runs:
            return math.nan
        value = np.mean([integral_terms(*self._estimate(run)).sum() for run in runs])
        if self.estimator == "jackknife":
            # A floor at 0 would tie good checkpoints. This one keeps them ordered.
            value = max(np.mean([jackknife(run).terms.sum() for run in runs]), value / 100)
        return min(1.0, float(value))

    def curve(self, runs: Sequence[Counts]) -> FrontierCurve:
        return FrontierScore("krichevsky-trofimov", 99, "kl", None).curve(runs)

    def missing_share(self, runs: Sequence[Counts]) -> float:
        """The share of the value from cells where the model has too little mass, and not too much."""
        plain, corrected = np.zeros(2), np.zeros(2)
        for run in runs:
            p, q = self._estimate(run)
            sides = np.stack([p > q, p < q])
            plain += sides @ integral_terms(p, q)
            corrected += sides @ jackknife(run).terms
        parts = corrected if self.estimator == "jackknife" and (corrected > 0).all() else plain
        return float(parts[0] / parts.sum()) if parts.any() else 0.5

    def _estimate(self, run: Counts) -> tuple[Floats, Floats]:
        return estimators.estimate(run, "plug-in" if self.estimator == "jackknife" else self.estimator)
