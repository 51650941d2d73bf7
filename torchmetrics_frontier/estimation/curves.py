"""The divergence frontier, MAUVE and PRD of one or more quantizations of the same rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.estimation import estimators
from torchmetrics_frontier.estimation.divergences import FDivergence, FDivergenceOption, Renyi
from torchmetrics_frontier.estimation.estimators import EstimatorOption, Floats, Run

Lambdas = int | Sequence[float] | Tensor | Floats
Divergence = FDivergenceOption | Renyi
FrontierSummary = Literal["midpoint", "diversity_error", "quality_error"]
_MAX_POINTS = 100_000


class FrontierCurve(NamedTuple):
    """How far the real distribution P and the model's Q are from their mixtures R = λP + (1 − λ)Q.

    Attributes:
        diversity_error: D(P‖R), which grows with the real data that the model misses.
        quality_error: D(Q‖R), which grows with the samples that are unlike real data.
        lambdas: The ascending weights λ.
    """

    diversity_error: Tensor
    quality_error: Tensor
    lambdas: Tensor


class PRDCurve(NamedTuple):
    """Precision against recall.

    Attributes:
        precision: How much of the model is like the data, or its quality.
        recall: How much of the data the model covers, or its diversity.
        slopes: The ascending ratios of precision to recall.
    """

    precision: Tensor
    recall: Tensor
    slopes: Tensor

    def f_beta(self, beta: float) -> float:
        """The highest F_β on the curve. β = 8 leans to recall, and β = 1/8 to precision."""
        weight = beta**2
        # A weighted harmonic mean, which is 0 where either part is.
        return float(((1 + weight) / (weight / self.recall + 1 / self.precision)).max())


class MAUVECurve(NamedTuple):
    """The curve from (1, 0) to (0, 1) whose area is MAUVE.

    Attributes:
        quality: exp(−c·KL(Q‖R)).
        diversity: exp(−c·KL(P‖R)).
    """

    quality: Tensor
    diversity: Tensor


def _mean_frontier(runs: Sequence[Run], estimator: EstimatorOption, option: Divergence, lambdas: Floats) -> Floats:
    if not runs:
        return np.full((2, len(lambdas)), math.nan)
    curves, divergence = [], _as_divergence(option)
    for run in runs:
        p, q = estimators.estimate(run, estimator)
        step = max(1, 2**16 // len(p))
        pieces = [divergence.frontier(p, q, lambdas[i : i + step]) for i in range(0, len(lambdas), step)]
        curves.append(np.concatenate(pieces, 1))
    return np.asarray(np.mean(curves, 0))


def _as_divergence(option: Divergence) -> FDivergence | Renyi:
    return option if isinstance(option, Renyi) else FDivergence(option)


def _as_lambdas(lambdas: Lambdas) -> Floats:
    if isinstance(lambdas, int | np.integer):
        return np.linspace(0.01, 0.99, arguments.integer("lambdas", lambdas, 2, _MAX_POINTS))
    values = np.sort(estimators.as_weights("lambdas", lambdas))
    if not (len(values) and values[0] > 0 and values[-1] < 1):
        raise ValueError(f"`lambdas` must be a count or values in (0, 1), got {values}.")
    return values


@dataclass(frozen=True)
class FrontierScore:
    """The divergence frontier, averaged point by point over runs."""

    name: ClassVar[str] = "DivergenceFrontier"
    estimator: EstimatorOption
    lambdas: Lambdas
    divergence: Divergence
    summary: FrontierSummary | None

    def __post_init__(self) -> None:
        arguments.choice("summary", self.summary, (None, *get_args(FrontierSummary)))
        estimators.check_estimator(self.estimator)
        _as_lambdas(self.lambdas)
        _as_divergence(self.divergence)

    def __call__(self, runs: Sequence[Run]) -> float | FrontierCurve:
        if self.summary is None:
            return self.curve(runs)
        ends_and_middle = np.insert(_as_lambdas(self.lambdas)[[0, -1]], 1, 0.5)
        errors = _mean_frontier(runs, self.estimator, self.divergence, ends_and_middle)
        summaries = {"diversity_error": errors[0, 0], "midpoint": errors[:, 1].mean(), "quality_error": errors[1, 2]}
        return float(summaries[self.summary])

    def curve(self, runs: Sequence[Run]) -> FrontierCurve:
        lambdas = _as_lambdas(self.lambdas)
        errors = _mean_frontier(runs, self.estimator, self.divergence, lambdas)
        return FrontierCurve(*map(torch.from_numpy, (*errors, lambdas)))


@dataclass(frozen=True)
class MAUVEScore:
    """The area under the exponentiated KL frontier (Pillutla et al. 2021), averaged over runs."""

    name: ClassVar[str] = "MAUVE"
    estimator: EstimatorOption
    scaling: float
    num_weights: int

    def __post_init__(self) -> None:
        estimators.check_estimator(self.estimator)
        arguments.between("scaling", self.scaling)
        arguments.integer("num_weights", self.num_weights, 2, _MAX_POINTS)

    def __call__(self, runs: Sequence[Run]) -> float:
        # The weights already order the points. Sorting them instead goes wrong where they tie.
        areas = [-torch.trapezoid(curve.diversity, curve.quality) for curve in (self.curve([run]) for run in runs)]
        return min(1.0, float(torch.stack(areas).mean())) if runs else math.nan

    def curve(self, runs: Sequence[Run]) -> MAUVECurve:
        errors = _mean_frontier(runs, self.estimator, "kl", np.linspace(1e-6, 1 - 1e-6, self.num_weights))
        diversity, quality = np.exp(-self.scaling * errors)
        return MAUVECurve(torch.from_numpy(np.r_[1.0, quality, 0.0]), torch.from_numpy(np.r_[0.0, diversity, 1.0]))


@dataclass(frozen=True)
class PRDScore:
    """Precision(s) = Σ min(s·p, q) and recall = precision/s (Sajjadi et al. 2018), averaged over runs."""

    name: ClassVar[str] = "PRD"
    estimator: EstimatorOption
    num_angles: int
    summary: Literal["f_beta"] | None
    beta: float

    def __post_init__(self) -> None:
        estimators.check_estimator(self.estimator)
        arguments.integer("num_angles", self.num_angles, 3, _MAX_POINTS)
        arguments.choice("summary", self.summary, (None, "f_beta"))
        arguments.between("beta", self.beta)

    def __call__(self, runs: Sequence[Run]) -> float | PRDCurve:
        curve = self.curve(runs)
        return curve if self.summary is None else curve.f_beta(self.beta)

    def curve(self, runs: Sequence[Run]) -> PRDCurve:
        slopes = np.tan(np.linspace(1e-10, np.pi / 2 - 1e-10, self.num_angles))
        precision = np.mean([self._precision(run, slopes) for run in runs], 0) if runs else slopes * math.nan
        columns = np.minimum(precision, 1.0), np.minimum(precision / slopes, 1.0), slopes
        return PRDCurve(*map(torch.from_numpy, columns))

    def _precision(self, run: Run, slopes: Floats) -> Floats:
        p, q = estimators.estimate(run, self.estimator)
        p, q = p[p > 0], q[p > 0]
        order = np.argsort(q / p)
        below = np.searchsorted((q / p)[order], slopes)
        fake_below, real_above = np.r_[0.0, q[order].cumsum()], np.r_[p[order][::-1].cumsum()[::-1], 0.0]
        return np.asarray(fake_below[below] + slopes * real_above[below])


#: For each kind of curve, the field and label of the horizontal axis and of the vertical one.
CURVE_AXES: dict[type, tuple[tuple[str, str], ...]] = {
    FrontierCurve: (
        ("diversity_error", "Diversity error: real data that the model misses"),
        ("quality_error", "Quality error: samples unlike real data"),
    ),
    MAUVECurve: (("diversity", "Diversity: exp(−c·KL(P‖R))"), ("quality", "Quality: exp(−c·KL(Q‖R))")),
    PRDCurve: (("recall", "Diversity (recall)"), ("precision", "Quality (precision)")),
}
