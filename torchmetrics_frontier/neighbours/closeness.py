"""How much nearer a query is to one real row than to the next few."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.neighbours.pool import Pool
from torchmetrics_frontier.neighbours.search import Search

NUM_NEIGHBOURS = 8
#: Two real rows are one, up to an extractor's rounding, if they are this near compared with their neighbours.
ROUNDING = 1e-3


class Closeness(NamedTuple):
    """For each query. Both measures are 0 for an exact copy.

    Attributes:
        nearest: The pool's index of its nearest row.
        distance: To that row.
        ratio: Of that distance to the mean distance of the next rows.
        drift: How far the query lies from that row towards the next ones, or away from them: 1 is halfway. Noise
            in other directions leaves it near 0, so it finds copies that the `ratio` misses.
        has_twin: Whether that row is in the other set too, up to rounding.
    """

    nearest: Integers
    distance: Floats
    ratio: Floats
    drift: Floats
    has_twin: NDArray[np.bool_]


def _squared_distances(offsets: Tensor) -> Tensor:
    """Side by side: from the query in ascending order, from the nearest row to the others, and that order."""
    squares, order = offsets.square().sum(2).sort(dim=1, stable=True)
    offsets = offsets.take_along_dim(order[:, :, None], 1)
    return torch.cat([squares, (offsets[:, 1:] - offsets[:, :1]).square().sum(2), order], 1)


def closeness(queries: Tensor, places: Integers, search: Search, pool: Pool) -> Closeness:
    """From the pool's indices of the queries' neighbours. Every rank must call it."""
    parts = []
    for part, neighbours in search.rows_at(places):
        # Again and in float64, since the search's products cancel for rows that are very near.
        offsets = neighbours.double() - queries[part, None].double()
        parts.append(_squared_distances(offsets).cpu().numpy())
    count = places.shape[1]
    squares, between, order = np.split(np.concatenate(parts), [count, 2 * count - 1], 1)
    places, spacing = np.take_along_axis(places, order.astype(np.int64), 1), between.mean(1)
    is_of_other_set = pool.is_train_only[places[:, 1:]] != pool.is_train_only[places[:, :1]]
    return Closeness(
        nearest=places[:, 0],
        distance=np.sqrt(squares[:, 0]),
        ratio=np.sqrt(squares[:, 0]) / np.sqrt(squares[:, 1:]).mean(1),
        drift=np.abs(1 - (squares[:, 1:].mean(1) - squares[:, 0]) / spacing),
        has_twin=(is_of_other_set & (between < ROUNDING**2 * spacing[:, None])).any(1),
    )
