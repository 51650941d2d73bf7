"""Which cells to count in."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier.estimation.estimators import Counts, Floats
from torchmetrics_frontier.estimation.integral import IntegralScore

#: Finer cells count if their integral is so many times its standard deviation at P = Q.
_EVIDENCE = 3.5
#: A few learned cells were picked among many, and are as noisy as this many fixed ones.
_MIN_DEGREES = 25
#: Cells of one row are joined once they make up this share of the cells. Fewer shift the value by less than its noise.
TOO_MANY_SINGLES = 0.05


def shared_by_the_rare(pooled: NDArray[np.int64] | Floats, most: int) -> NDArray[np.int64]:
    """A new index for each cell, such that there are at most `most`. Rare cells share, and frequent ones stay apart."""
    if len(pooled) <= most:
        return np.arange(len(pooled))
    order = np.argsort(-pooled, kind="stable")
    slots = np.empty(len(pooled), np.int64)
    slots[order] = (pooled[order].cumsum() - pooled[order]) * most // pooled.sum()
    return np.unique(slots, return_inverse=True)[1]


def joining_singles(pooled: NDArray[np.int64] | Floats) -> NDArray[np.int64]:
    """A new index for each cell, such that none is empty and, if they are many, all with a count of 1 are one.

    A row or group that is alone in its cell reads as a difference, and the jackknife cannot tell that it is none.
    """
    is_single = pooled == 1
    is_single &= is_single.sum() > TOO_MANY_SINGLES * (pooled > 0).sum()
    is_kept = (pooled > 0) & ~is_single
    return np.asarray(np.where(is_single, is_kept.sum(), np.maximum(is_kept.cumsum() - 1, 0)))


def finds_more(fine: Sequence[Counts], coarse: Sequence[Counts]) -> bool:
    """Whether the fine cells show a larger frontier integral than the coarse ones, and than noise does."""
    integral = IntegralScore("jackknife")
    return integral(fine) > max(integral(coarse), noise_floor(fine[0]))


def noise_floor(counts: Counts) -> float:
    """The frontier integral that chance hardly ever gives in these cells if P = Q.

    It is then (1/n + 1/m)/6 times a χ² variable with a degree of freedom for each cell but one. A cell of few rows
    adds more to its variance: 4.5 times as much with two rows.
    """
    real, fake = counts
    degrees = max(_MIN_DEGREES, (1 + 7 / counts.independent.clip(min=1)).sum() - 1)
    if_independent = _EVIDENCE * (1 / max(1, real.sum()) + 1 / max(1, fake.sum())) / 6 * math.sqrt(2 * degrees)
    return float(if_independent * design_effect(counts))


def design_effect(counts: Counts) -> float:
    """How many times as much the sides' difference varies as that of independent rows would, and at least 1."""
    if counts.by_unit is None:
        return 1.0
    sizes = counts.sides.sum(1, keepdims=True).clip(min=1)
    shares, pooled = counts.sides / sizes, (counts.real + counts.fake).clip(min=1)
    real, fake = (counts.by_unit - counts.by_unit.sum(2, keepdims=True) * shares[:, None]) / sizes[:, None]
    if_independent = (shares * (1 - shares) / sizes / pooled).sum()
    return max(1.0, float((np.square(real - fake) / pooled).sum() / max(if_independent, 1e-300)))
