"""The divergence frontier, MAUVE and PRD of one or more quantizations of the same rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier import arguments
from torchmetrics_frontier.estimation.divergences import ConvexFunction, FDivergence, Renyi
from torchmetrics_frontier.estimation.estimators import Counts, Estimator, as_weights
from torchmetrics_frontier.rows import Floats

Lambdas = int | Sequence[float] | Tensor | Floats
Divergence = str | Renyi | ConvexFunction
_MAX_POINTS = 100_000


class FrontierCurve(NamedTuple):
    """D(P‖R) and D(Q‖R) at ascending weights λ of the real distribution P in the mixture R."""

    diversity_error: Tensor
    quality_error: Tensor
    lambdas: Tensor


class PRDCurve(NamedTuple):
    """Precision (quality) and recall (diversity) at ascending slopes."""

    precision: Tensor
    recall: Tensor
    slopes: Tensor


class MAUVECurve(NamedTuple):
    """exp(−c·KL(Q‖R)) and exp(−c·KL(P‖R)), from (1, 0) to (0, 1)."""

    quality: Tensor
    diversity: Tensor


def _mean_frontier(
    runs: Sequence[Counts], estimator: Estimator, divergence: FDivergence | Renyi, lambdas: Floats
) -> Floats:
    if not runs:
        return np.full((2, len(lambdas)), math.nan)
    curves = []
    for p, q in map(estimator, runs):
        step = max(1, 2**16 // len(p))
        pieces = [divergence.frontier(p, q, lambdas[i : i + step]) for i in range(0, len(lambdas), step)]
        curves.append(np.concatenate(pieces, 1))
    return np.asarray(np.mean(curves, 0))


def _parse_lambdas(lambdas: Lambdas) -> Floats:
    if isinstance(lambdas, int | np.integer):
        return np.linspace(0.01, 0.99, arguments.integer("lambdas", lambdas, 2, _MAX_POINTS))
    values = np.sort(as_weights("lambdas", lambdas))
    if not (len(values) and values[0] > 0 and values[-1] < 1):
        raise ValueError(f"`lambdas` must be a count or values in (0, 1), got {values}.")
    return values


class FrontierScore:
    """The divergence frontier, averaged point by point over runs."""

    def __init__(self, estimator: str | float, lambdas: Lambdas, divergence: Divergence, summary: str | None) -> None:
        arguments.choice("summary", summary, (None, "midpoint", "diversity_error", "quality_error"))
        self.estimator = Estimator.parse(estimator)
        self.lambdas = _parse_lambdas(lambdas)
        self.divergence = divergence if isinstance(divergence, Renyi) else FDivergence(divergence)
        self.summary = summary

    def __call__(self, runs: Sequence[Counts]) -> float | FrontierCurve:
        if self.summary is None:
            return self.curve(runs)
        ends_and_middle = np.array([self.lambdas[0], 0.5, self.lambdas[-1]])
        errors = _mean_frontier(runs, self.estimator, self.divergence, ends_and_middle)
        summaries = {"diversity_error": errors[0, 0], "midpoint": errors[:, 1].mean(), "quality_error": errors[1, 2]}
        return float(summaries[self.summary])

    def curve(self, runs: Sequence[Counts]) -> FrontierCurve:
        errors = _mean_frontier(runs, self.estimator, self.divergence, self.lambdas)
        return FrontierCurve(*map(torch.from_numpy, (*errors, self.lambdas.copy())))


class MAUVEScore:
    """The area under the exponentiated KL frontier (Pillutla et al. 2021), averaged over runs."""

    def __init__(self, estimator: str | float, scaling: float, num_weights: int) -> None:
        self.estimator = Estimator.parse(estimator)
        self.scaling = arguments.between("scaling", scaling)
        self.weights = np.linspace(1e-6, 1 - 1e-6, arguments.integer("num_weights", num_weights, 2, _MAX_POINTS))

    def __call__(self, runs: Sequence[Counts]) -> float:
        # The weights already order the points. Sorting them instead goes wrong where they tie.
        areas = [-torch.trapezoid(curve.diversity, curve.quality) for curve in (self.curve([run]) for run in runs)]
        return min(1.0, float(torch.stack(areas).mean())) if runs else math.nan

    def curve(self, runs: Sequence[Counts]) -> MAUVECurve:
        errors = _mean_frontier(runs, self.estimator, FDivergence("kl"), self.weights)
        diversity, quality = np.exp(-self.scaling * errors)
        return MAUVECurve(torch.from_numpy(np.r_[1.0, quality, 0.0]), torch.from_numpy(np.r_[0.0, diversity, 1.0]))


class PRDScore:
    """Precision(s) = Σ min(s·p, q) and recall = precision/s (Sajjadi et al. 2018), averaged over runs."""

    def __init__(self, estimator: str | float, num_angles: int, summary: str | None, beta: float) -> None:
        arguments.choice("summary", summary, (None, "f_beta"))
        self.estimator = Estimator.parse(estimator)
        angles = np.linspace(1e-10, np.pi / 2 - 1e-10, arguments.integer("num_angles", num_angles, 3, _MAX_POINTS))
        self.slopes = np.tan(angles)
        self.summary = summary
        self.beta = arguments.between("beta", beta)

    def __call__(self, runs: Sequence[Counts]) -> float | PRDCurve:
        curve = self.curve(runs)
        if self.summary is None:
            return curve
        weight = self.beta**2
        # A weighted harmonic mean, which is 0 where either part is.
        return float(((1 + weight) / (weight / curve.recall + 1 / curve.precision)).max())

    def curve(self, runs: Sequence[Counts]) -> PRDCurve:
        precision = np.mean([self._precision(run) for run in runs], 0) if runs else self.slopes * math.nan
        columns = np.minimum(precision, 1.0), np.minimum(precision / self.slopes, 1.0), self.slopes.copy()
        return PRDCurve(*map(torch.from_numpy, columns))

    def _precision(self, run: Counts) -> Floats:
        p, q = self.estimator(run)
        p, q = p[p > 0], q[p > 0]
        order = np.argsort(q / p)
        below = np.searchsorted((q / p)[order], self.slopes)
        fake_below, real_above = np.r_[0.0, q[order].cumsum()], np.r_[p[order][::-1].cumsum()[::-1], 0.0]
        return np.asarray(fake_below[below] + self.slopes * real_above[below])
