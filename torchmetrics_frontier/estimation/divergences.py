"""f-divergences and Rényi divergences, and the frontiers that they trace.

To add an f-divergence, add its term for one cell to `CELL_TERMS`, and its name to `FDivergenceOption`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.estimation.estimators import Floats

FDivergenceOption = (
    Literal["kl", "chi2", "jensen-shannon", "total-variation", "squared-hellinger"] | Callable[[Tensor], Tensor]
)


def _kl(p: Floats, q: Floats) -> Floats:
    # The extra q − p sums to 0 and makes each term non-negative.
    return np.where(p > 0, p * np.log(p / q), 0.0) + (q - p)


CELL_TERMS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "kl": _kl,
    "chi2": lambda p, q: (p - q) ** 2 / q,
    "jensen-shannon": lambda p, q: (_kl(p, (p + q) / 2) + _kl(q, (p + q) / 2)) / 2,
    "total-variation": lambda p, q: np.abs(p - q) / 2,
    "squared-hellinger": lambda p, q: (np.sqrt(p) - np.sqrt(q)) ** 2 / 2,
}


@dataclass(frozen=True)
class FDivergence:
    """D(P‖Q) = Σ q·f(p/q) for a convex f with f(1) = 0, given by name or as a function of a tensor."""

    f: FDivergenceOption

    def __post_init__(self) -> None:
        if not callable(self.f):
            arguments.choice("divergence", self.f, CELL_TERMS, "a convex function f with f(1) = 0")
            return
        grid = np.logspace(-4, 4, 9, base=2, dtype=np.float64)
        values = self._evaluate(grid)
        if values.shape != grid.shape or not abs(values[4]) < 1e-9:
            raise ValueError(f"`divergence` must act on each entry of a tensor and have f(1) = 0, got f = {values}.")
        if not (np.diff(np.diff(values) / np.diff(grid)) > -1e-9).all():
            raise ValueError(f"`divergence` must be convex, but at {grid} it is {values}.")

    def __call__(self, p: Floats, q: Floats) -> Floats:
        """The divergence along the last axis."""
        return np.asarray(np.maximum(self.terms(p, q).sum(-1), 0.0))

    def terms(self, p: Floats, q: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(p == q, 0.0, CELL_TERMS[self.f](p, q) if isinstance(self.f, str) else self._terms(p, q))

    def frontier(self, p: Floats, q: Floats, lambdas: Floats) -> Floats:
        """D(P‖R) and D(Q‖R) for R = λP + (1 − λ)Q, with shape (2, len(lambdas))."""
        mixture = q + lambdas[:, None] * (p - q)
        return np.stack([self(p, mixture), self(q, mixture)])

    def _terms(self, p: Floats, q: Floats) -> Floats:
        # Formulas such as t·ln t fail at 0 and ∞, so their limits are read off at extreme ratios.
        large = np.array([1e100, 1e150])
        at_zero, slope = _limit(self._evaluate(1 / large)), _limit(self._evaluate(large) / large)
        inside = q * self._evaluate(np.where((p > 0) & (q > 0), p / q, 1.0))
        return np.where(q == 0, p * slope, np.where(p == 0, q * at_zero, inside))

    def _evaluate(self, ratios: Floats) -> Floats:
        assert callable(self.f)
        return np.asarray(self.f(torch.from_numpy(ratios)), np.float64)


def _limit(values: Floats) -> float:
    return float(values[1]) if math.isclose(values[0], values[1], abs_tol=1e-6) else math.inf


@dataclass(frozen=True)
class Renyi:
    """The frontier of the Rényi divergence D_α(P‖Q) = ln(Σ p^α·q^(1−α))/(α − 1) (Djolonga et al. 2020).

    The inclusive frontier has coordinates D(P‖R) and D(Q‖R) for r ∝ (λp^α + (1−λ)q^α)^(1/α).
    The exclusive one has D(R‖P) and D(R‖Q) for r ∝ (λp^(1−α) + (1−λ)q^(1−α))^(1/(1−α)).
    At α = ∞ these means no longer depend on λ, and r ∝ max(λp, (1−λ)q) or min(p/λ, q/(1−λ)) traces the curve.

    Args:
        alpha: The order, positive or `math.inf`. The inclusive frontier of order 1 is the KL frontier.
        inclusive: Whether R must cover P and Q, or lie where both have mass.
    """

    alpha: float
    inclusive: bool = True

    def __post_init__(self) -> None:
        if self.alpha != math.inf:
            arguments.between("alpha", self.alpha)
        arguments.flag("inclusive", self.inclusive)

    def frontier(self, p: Floats, q: Floats, lambdas: Floats) -> Floats:
        """Both coordinates, with shape (2, len(lambdas))."""
        with np.errstate(divide="ignore", invalid="ignore"):
            sides = np.log(p), np.log(q)
            log_r = self._log_mean(*sides, lambdas[:, None])
            log_total = np.logaddexp.reduce(log_r, -1, keepdims=True)
            log_r = log_r - log_total
            errors = [self._divergence(s, log_r) if self.inclusive else self._divergence(log_r, s) for s in sides]
        # An exclusive R has nowhere to lie if the supports are disjoint.
        return np.where(np.isfinite(log_total[:, 0]), np.maximum(errors, 0.0), math.inf)

    def _log_mean(self, log_p: Floats, log_q: Floats, lambdas: Floats) -> Floats:
        power = self.alpha if self.inclusive else 1 - self.alpha
        left, right = np.log(lambdas), np.log1p(-lambdas)
        if power == 0:
            return lambdas * log_p + (1 - lambdas) * log_q
        if power == math.inf:
            return np.maximum(log_p + left, log_q + right)
        if power == -math.inf:
            return np.minimum(log_p - left, log_q - right)
        return np.logaddexp(left + power * log_p, right + power * log_q) / power

    def _divergence(self, log_a: Floats, log_b: Floats) -> Floats:
        support, log_ratio = np.isfinite(log_a), log_a - log_b
        if self.alpha == 1:
            return np.asarray(np.where(support, np.exp(log_a) * log_ratio, 0.0).sum(-1))
        if self.alpha == math.inf:
            return np.asarray(np.where(support, log_ratio, -math.inf).max(-1))
        log_terms = np.where(support, log_a + (self.alpha - 1) * log_ratio, -math.inf)
        return np.asarray(np.logaddexp.reduce(log_terms, -1) / (self.alpha - 1))
