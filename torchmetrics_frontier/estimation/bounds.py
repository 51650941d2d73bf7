"""Error bounds of Liu et al. 2021 for n samples a side on k cells, their oracle partition and the choice of k.

A `*_rate` holds only up to an unknown constant. A `*_bound` holds as stated, but is loose. None is a confidence
interval: for that, use a report's `stderr`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.estimation.estimators import Floats, as_counts, as_weights
from torchmetrics_frontier.estimation.regularity import BoundedDivergence, Regular


def suggested_num_clusters(n: int) -> int:
    """round(min(10·n^(1/3), n/5)), at least 2: it balances the O(1/k) and √(k/n) errors of the two steps."""
    return max(2, round(min(10 * math.pow(_size("n", n), 1 / 3), n / 5)))


def plug_in_error_rate(n: int, k: int) -> float:
    """(√(k/n) + k/n)·ln n: the plug-in integral's mean absolute error, up to a constant."""
    return _sampling_error(n, k) * math.log(n)


def add_constant_error_rate(n: int, k: int, b: float) -> float:
    """(√(nk) + bk)/(n + bk)·ln(n/b + k): the add-b integral's mean absolute error, up to a constant."""
    n, k, b = _size("n", n), _size("k", k), arguments.between("b", b)
    return (math.sqrt(n * k) + b * k) / (n + b * k) * math.log(n / b + k)


def frontier_error_rate(n: int, k: int, smallest_lambda: float) -> float:
    """The plug-in frontier's mean worst error over λ in [λₙ, 1 − λₙ], up to a constant: the plug-in rate over λₙ."""
    return plug_in_error_rate(n, k) / arguments.between("smallest_lambda", smallest_lambda, 0, 0.5)


def plug_in_error_bound(
    n: int, k: int, *, divergence: BoundedDivergence = "frontier-integral", interpolation: float = 0.0
) -> float:
    """(c₁·ln n + c₂)(√(k/n) + k/n): a bound on the plug-in estimate's mean absolute error, for any distributions.

    For the frontier integral, c₁ = 2 and c₂ = 1. Every bound also takes another `divergence` and an `interpolation`, as
    `f_divergence_from_counts` does, and reads the constants from it.

    Raises:
        ValueError: If the divergence breaks the paper's assumptions. KL and χ² meet them only with an `interpolation`,
            and the total variation and the squared Hellinger distance never do.

    Example:
        >>> round(plug_in_error_bound(10**6, 10, divergence="jensen-shannon"), 3)
        0.046
    """
    return _sampling_error(n, k) * sum(side.at(1 / n) for side in Regular(divergence, interpolation).sides())


def add_constant_error_bound(
    n: int, k: int, b: float, *, divergence: BoundedDivergence = "frontier-integral", interpolation: float = 0.0
) -> float:
    """(c₁·ln(n/b + k) + c₂)(√(nk) + 2b(k − 1))/(n + bk): likewise for the add-b estimate."""
    n, k, b = _size("n", n), _size("k", k), arguments.between("b", b)
    least_mass = min(1 / math.e, b / (n + b * k))
    steepest = sum(side.at(least_mass) for side in Regular(divergence, interpolation).sides())
    return steepest * (math.sqrt(n * k) + 2 * b * (k - 1)) / (n + b * k)


def distribution_error_bound(
    p: Any, q: Any, n: int, *, divergence: BoundedDivergence = "frontier-integral", interpolation: float = 0.0
) -> float:
    """A bound on the plug-in estimate's mean absolute error for known distributions `p` and `q`.

    For the frontier integral, each side adds (ln n + ½)·Σ√(p(1−p)/n), and Σ(1−p)ⁿ·p·(max(1, ln 1/p) + ½) for the mass
    that its sample misses.
    """
    n, bound = _size("n", n), 0.0
    for masses, side in zip(_distributions(p, q), Regular(divergence, interpolation).sides(), strict=True):
        mass = masses[masses > 0]
        bound += side.at(1 / n) * np.sqrt(mass * (1 - mass) / n).sum()
        bound += ((1 - mass) ** n * mass * (side.log_slope * np.maximum(1, -np.log(mass)) + side.slope)).sum()
    return float(bound)


def high_probability_error_bound(
    n: int, k: int, delta: float, *, divergence: BoundedDivergence = "frontier-integral", interpolation: float = 0.0
) -> float:
    """A bound on the plug-in estimate's absolute error that fails with probability at most `delta`.

    Moving one sample changes the frontier integral by at most (1 + ln n)/n, so by McDiarmid's inequality it is within
    (1 + ln n)·√(ln(2/δ)/n) of its mean, which is within `plug_in_error_bound` of the truth.
    """
    bias = plug_in_error_bound(n, k, divergence=divergence, interpolation=interpolation)
    squares = sum((side.at(1 / n) + side.alone) ** 2 for side in Regular(divergence, interpolation).sides())
    return bias + math.sqrt(squares * math.log(2 / arguments.between("delta", delta, 0, 1)) / (2 * n))


def quantization_error_bound(
    k: int, *, divergence: BoundedDivergence = "frontier-integral", interpolation: float = 0.0
) -> float:
    """(f(0) + f*(0))/⌊k/2⌋, with f*(t) = t·f(1/t): the most that the k cells of `oracle_partition` lose.

    It asks only that the divergence be bounded. For the frontier integral, it is 1/⌊k/2⌋.
    """
    return sum(Regular(divergence, interpolation).alone) / (arguments.integer("k", k, 2, 2**62) // 2)


def expected_missing_mass(p: Any, n: int) -> float:
    """Σ p(1−p)ⁿ: the mean probability of the cells that n samples of the known distribution `p` miss."""
    mass = _normalized("p", as_weights("p", p))
    return float((mass * (1 - mass) ** _size("n", n)).sum())


def oracle_partition(
    p: Any, q: Any, k: int, *, divergence: BoundedDivergence = "frontier-integral", interpolation: float = 0.0
) -> Tensor:
    """For known distributions, a cell in range(k) for each point, such that the divergence loses only O(1/k).

    Points with p ≤ q are binned by f(p/q) and the others by f*(q/p), each in k/2 equal steps from 0 to the largest
    value. For the frontier integral, f(t) = f*(t) = (t + 1)/2 − t·ln t/(t − 1).
    """
    steps, regular = arguments.integer("k", k, 2, 2**62) // 2, Regular(divergence, interpolation)
    real, fake = _distributions(p, q)
    largest = np.maximum(real, fake) * np.where(real > fake, *regular.alone)
    level = np.divide(regular.terms(real, fake), largest, out=np.zeros_like(largest), where=largest > 0)
    return torch.from_numpy((steps * level).astype(np.int64).clip(0, steps - 1) + steps * (real > fake))


def _size(name: str, value: int) -> int:
    return arguments.integer(name, value, 1, 2**62)


def _sampling_error(n: int, k: int) -> float:
    load = _size("k", k) / _size("n", n)
    return math.sqrt(load) + load


def _distributions(p: Any, q: Any) -> tuple[Floats, Floats]:
    real, fake = as_counts(p, q, ("p", "q"))
    return _normalized("p", real), _normalized("q", fake)


def _normalized(name: str, mass: Floats) -> Floats:
    if not math.isclose(mass.sum(), 1, abs_tol=1e-4):
        raise ValueError(f"`{name}` must be probabilities that sum to 1, got a sum of {mass.sum():g}.")
    return np.asarray(mass / mass.sum())
