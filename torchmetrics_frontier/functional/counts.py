"""The same metrics, and scalar divergences, from counts per cell. Empty cells count when an estimator smooths."""

import math
from typing import Any, Literal

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.exceptions import warn
from torchmetrics_frontier.estimation import curves, estimators
from torchmetrics_frontier.estimation.divergences import FDivergence, FDivergenceOption
from torchmetrics_frontier.estimation.estimators import Counts, EstimatorOption
from torchmetrics_frontier.estimation.integral import IntegralEstimatorOption, IntegralScore, variance
from torchmetrics_frontier.functional.outputs import as_output


def frontier_integral_from_counts(
    real_counts: Any, fake_counts: Any, *, estimator: IntegralEstimatorOption = "jackknife"
) -> Tensor:
    """Σ (p + q)/2 − pq·ln(p/q)/(p − q) over the cells. With "plug-in", the counts may also be probabilities.

    Returns:
        A scalar in [0, 1], which is NaN if a side has no rows.

    References:
        Liu et al., Divergence Frontiers for Generative Models, NeurIPS 2021.

    Example:
        >>> frontier_integral_from_counts([30, 10, 0], [10, 20, 10])
        tensor(0.2297, dtype=torch.float64)
    """
    return as_output(IntegralScore(estimator)(_runs(real_counts, fake_counts)))


def frontier_integral_stderr_from_counts(real_counts: Any, fake_counts: Any) -> Tensor:
    """The jackknife's standard error of the frontier integral."""
    variances = [variance(run) for run in _runs(real_counts, fake_counts)]
    return as_output(math.sqrt(variances[0]) if variances else math.nan)


def divergence_frontier_from_counts(
    real_counts: Any,
    fake_counts: Any,
    *,
    estimator: EstimatorOption = "krichevsky-trofimov",
    lambdas: curves.Lambdas = 99,
    divergence: curves.Divergence = "kl",
    summary: curves.FrontierSummary | None = None,
) -> Tensor | curves.FrontierCurve:
    """D(P‖R) against D(Q‖R), for R = λP + (1 − λ)Q.

    Returns:
        A `FrontierCurve`, or a scalar if `summary` is set.

    References:
        Djolonga et al., Precision-Recall Curves Using Information Divergence Frontiers, AISTATS 2020.
    """
    return as_output(curves.FrontierScore(estimator, lambdas, divergence, summary)(_runs(real_counts, fake_counts)))


def mauve_from_counts(
    real_counts: Any,
    fake_counts: Any,
    *,
    estimator: EstimatorOption = "plug-in",
    scaling: float = 5.0,
    num_weights: int = 25,
) -> Tensor:
    """The area under (exp(−c·KL(Q‖R)), exp(−c·KL(P‖R))). With "krichevsky-trofimov" it is MAUVE*.

    Returns:
        A scalar in (0, 1].

    References:
        Pillutla et al., MAUVE: Measuring the Gap Between Neural Text and Human Text, NeurIPS 2021.
    """
    return as_output(curves.MAUVEScore(estimator, scaling, num_weights)(_runs(real_counts, fake_counts)))


def prd_from_counts(
    real_counts: Any,
    fake_counts: Any,
    *,
    estimator: EstimatorOption = "plug-in",
    num_angles: int = 1001,
    summary: Literal["f_beta"] | None = None,
    beta: float = 8.0,
) -> Tensor | curves.PRDCurve:
    """Precision(s) = Σ min(s·p, q) against recall = precision/s.

    Returns:
        A `PRDCurve`, or a scalar if `summary` is set.

    References:
        Sajjadi et al., Assessing Generative Models via Precision and Recall, NeurIPS 2018.
    """
    return as_output(curves.PRDScore(estimator, num_angles, summary, beta)(_runs(real_counts, fake_counts)))


def f_divergence_from_counts(
    real_counts: Any,
    fake_counts: Any,
    divergence: FDivergenceOption = "kl",
    *,
    interpolation: float = 0.0,
    estimator: EstimatorOption = "krichevsky-trofimov",
) -> Tensor:
    """D(P‖λP + (1 − λ)Q) for λ = `interpolation`. Any λ above 0 keeps KL and χ² finite.

    `divergence` is "kl", "chi2", "jensen-shannon", "total-variation", "squared-hellinger" or a convex function of
    a tensor with f(1) = 0.

    Returns:
        The scalar Σ r·f(p/r), for the mixture r.

    Example:
        >>> f_divergence_from_counts([3, 1], [1, 3], "total-variation", estimator="plug-in")
        tensor(0.5000, dtype=torch.float64)
    """
    weight = arguments.between("interpolation", interpolation, 0, 1) if interpolation != 0 else 0.0
    estimators.check_estimator(estimator)
    measure, runs = FDivergence(divergence), _runs(real_counts, fake_counts)
    values = [float(measure(p, q + weight * (p - q))) for p, q in (estimators.estimate(run, estimator) for run in runs)]
    return as_output(values[0] if values else math.nan)


def missing_mass_from_counts(counts: Any) -> Tensor:
    """Good's estimate of the probability of the cells that a sample did not reach. It is 1 for an empty sample."""
    checked = estimators.as_weights("counts", counts)
    return as_output(estimators.missing_mass(checked) if checked.any() else 1.0)


def _runs(real_counts: Any, fake_counts: Any) -> list[Counts]:
    counts = estimators.as_counts(real_counts, fake_counts)
    if counts.real.any() and counts.fake.any():
        return [counts]
    warn([f"The value is NaN: the counts hold {counts.real.sum():g} real and {counts.fake.sum():g} fake rows."])
    return []
