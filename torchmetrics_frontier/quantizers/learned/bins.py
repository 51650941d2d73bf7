"""Where the learned score is cut into cells."""

from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc

from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.quantizers.learned.task import Task

#: Steps of ln p/q from 1/8 near 0 to about 1 at ±5. Finer ones would add noise and find under 1% more.
_EDGES = np.sinh(np.arange(-12, 13) / 4) / 2
#: The jackknife needs a few rows in each cell.
_ROWS_PER_BIN = 8
#: Bins in the wrong order are joined if chance would make them differ so much less often than this.
_BY_CHANCE = 1e-3


def edges_for(scores: Floats, task: Task) -> Floats:
    """Fixed steps of the task's cross-fitted `scores`, joined where they would hold too few rows or run backwards."""
    edges, start = [], 0
    for edge, stop in zip(_EDGES, np.searchsorted(np.sort(scores), _EDGES), strict=True):
        if start + _ROWS_PER_BIN <= stop <= len(scores) - _ROWS_PER_BIN:
            edges.append(edge)
            start = stop
    return _without_reversals(np.array(edges), scores, task)


def _without_reversals(edges: Floats, scores: Floats, task: Task) -> Floats:
    """If both sides have exactly equal numbers of some class, the other folds' surplus gives a row's side away.

    The score then points the wrong way. That is no difference between the distributions, so it must not be counted.
    """
    bins = np.searchsorted(edges, scores, "right")
    real, pooled = (np.bincount(bins, weights.cpu().numpy()) for weights in (task.real, task.weights))
    fit, is_kept = isotonic_regression(real / pooled, weights=pooled), np.ones(len(edges), np.bool_)
    for start, stop in pairwise(fit.blocks):
        share, part = fit.x[start], slice(start, stop)
        squares = ((real[part] - share * pooled[part]) ** 2 / pooled[part]).sum() / max(share * (1 - share), 1e-9)
        if stop - start > 1 and chdtrc(stop - start - 1, squares) < _BY_CHANCE:
            is_kept[start : stop - 1] = False
    return edges[is_kept]
