"""Error bounds of Liu et al. 2021 for n samples a side on k cells, their oracle partition and the choice of k.

A `*_rate` holds only up to an unknown constant. A `*_bound` holds as stated, but is loose. None covers the error of
quantization, and none is a confidence interval: for that, use a report's `stderr`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.estimation.estimators import Floats, as_counts, as_weights
from torchmetrics_frontier.estimation.integral import integral_terms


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


def plug_in_error_bound(n: int, k: int) -> float:
    """(2·ln n + 1)(√(k/n) + k/n): a bound on the plug-in integral's mean absolute error, for any distributions."""
    return _sampling_error(n, k) * (2 * math.log(n) + 1)


def distribution_error_bound(p: Any, q: Any, n: int) -> float:
    """A bound on the plug-in integral's mean absolute error for known distributions `p` and `q`.

    Each side adds (ln n + ½)·Σ√(p(1−p)/n), and Σ(1−p)ⁿ·p·(max(1, ln 1/p) + ½) for the mass that its sample misses.
    """
    n, bound = _size("n", n), 0.0
    for side in _distributions(p, q):
        mass = side[side > 0]
        bound += (math.log(n) + 0.5) * np.sqrt(mass * (1 - mass) / n).sum()
        bound += ((1 - mass) ** n * mass * (np.maximum(1, -np.log(mass)) + 0.5)).sum()
    return float(bound)


def high_probability_error_bound(n: int, k: int, delta: float) -> float:
    """A bound on the plug-in integral's absolute error that fails with probability at most `delta`.

    Moving one sample changes the estimate by at most (1 + ln n)/n, so by McDiarmid's inequality it is within
    (1 + ln n)·√(ln(2/δ)/n) of its mean, which is within `plug_in_error_bound` of the truth.
    """
    bias = plug_in_error_bound(n, k)
    return bias + (1 + math.log(n)) * math.sqrt(math.log(2 / arguments.between("delta", delta, 0, 1)) / n)


def expected_missing_mass(p: Any, n: int) -> float:
    """Σ p(1−p)ⁿ: the mean probability of the cells that n samples of the known distribution `p` miss."""
    mass = _normalized("p", as_weights("p", p))
    return float((mass * (1 - mass) ** _size("n", n)).sum())


def oracle_partition(p: Any, q: Any, k: int) -> Tensor:
    """For known distributions, a cell in range(k) for each point, such that the integral loses only O(1/k).

    Points with p ≤ q are binned by f(p/q) and the others by f(q/p), each in k/2 equal steps of [0, ½],
    where f(t) = (t + 1)/2 − t·ln t/(t − 1).
    """
    steps = arguments.integer("k", k, 2, 2**62) // 2
    real, fake = _distributions(p, q)
    larger = np.maximum(real, fake)
    level = np.divide(integral_terms(real, fake), larger, out=np.zeros_like(larger), where=larger > 0)
    return torch.from_numpy(np.minimum((2 * steps * level).astype(np.int64), steps - 1) + steps * (real > fake))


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
