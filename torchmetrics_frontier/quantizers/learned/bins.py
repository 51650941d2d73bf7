"""Where the learned score is cut into cells."""

from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc
from torch import Tensor

from torchmetrics_frontier.data.rows import Floats, Integers

#: Steps of ln p/q from 1/8 near 0 to about 1 at ±5. Finer ones would add noise and find under 1% more.
_STEPS_EACH_WAY = 12
NUM_BINS = 2 * _STEPS_EACH_WAY + 1
#: A code stands for a bin and one of at most so many blind cells.
MOST_BLIND = 16
NUM_CODES = NUM_BINS * MOST_BLIND
#: The jackknife needs a few rows in each cell.
_ROWS_PER_BIN = 8
#: Bins in the wrong order are joined if chance would make them differ so much less often than this.
_BY_CHANCE = 1e-3


def codes_of(scores: Tensor, blind_cells: Tensor) -> Tensor:
    """The edges are sinh(j/4)/2, for j from −11.5 to 11.5. None is at 0, where all rows lie if nothing was learned."""
    steps = ((2 * scores).asinh() * 4).round().clamp(-_STEPS_EACH_WAY, _STEPS_EACH_WAY)
    return blind_cells.add(steps.long() + _STEPS_EACH_WAY, alpha=MOST_BLIND)


def joined(real: Floats, fake: Floats) -> Integers:
    """A new index for each bin, such that none holds too few rows and none plainly runs against the score."""
    sizes = np.array([real.sum(), fake.sum()]).clip(min=1)
    rows, index = 2 * sizes[::-1] / sizes.sum() @ np.stack([real, fake]), np.arange(NUM_BINS)
    while len(held := np.flatnonzero(rows)) > 1 and rows[small := held[rows[held].argmin()]] < _ROWS_PER_BIN:
        others = held[held != small]
        nearest = others[np.abs(others - small).argmin()]
        index[index == small], rows[nearest], rows[small] = nearest, rows[nearest] + rows[small], 0
    if not len(held):
        return index
    index = np.searchsorted(held, index).clip(max=len(held) - 1)
    return _without_reversals(np.bincount(index, real), np.bincount(index, real + fake))[index]


def _without_reversals(real: Floats, pooled: Floats) -> Integers:
    """If both sides have exactly equal numbers of some class, the other folds' surplus gives a row's side away.

    The score then points the wrong way. That is no difference between the distributions, so it must not be counted.
    """
    fit, is_edge = isotonic_regression(real / pooled, weights=pooled), np.arange(len(real)) > 0
    for start, stop in pairwise(fit.blocks):
        share, part = fit.x[start], slice(start, stop)
        squares = ((real[part] - share * pooled[part]) ** 2 / pooled[part]).sum() / max(share * (1 - share), 1e-9)
        if stop - start > 1 and chdtrc(stop - start - 1, squares) < _BY_CHANCE:
            is_edge[start + 1 : stop] = False
    return is_edge.cumsum()
