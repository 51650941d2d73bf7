"""Rows that occur very often. No fit may score a row by its own copies, so it would miss a collapse."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Floats, Integers

#: Fewer copies of a row also come of resampling a data set, and are too few for a cell.
MIN_REPEATS = 10
#: A generator has collapsed if such rows make up so many times as much of its samples as of the real ones.
_COLLAPSE = 2.0


def are_frequent(counts: Integers, sizes: Integers, num_cells: int) -> NDArray[np.bool_]:
    """Rows that would fill a k-means cell or, in a collapse, all that are repeated.

    Real rows are often repeated on purpose, say once for each of an image's captions.
    """
    pooled = counts.sum(0)
    is_repeated = pooled >= MIN_REPEATS
    real_share, fake_share = counts @ is_repeated / sizes
    return np.asarray(is_repeated & ((fake_share > _COLLAPSE * real_share) | (pooled >= sizes.sum() / num_cells)))


@dataclass(frozen=True)
class FrequentRows:
    """They get the first cells, one each, and their own counts give their scores."""

    sorted_keys: Keys
    scores: Floats

    @classmethod
    def of(cls, keys: Keys, counts: Integers, sizes: Integers) -> "FrequentRows":
        order = np.argsort(keys)
        real, fake = np.log((counts[:, order] + 0.5) / sizes[:, None])
        return cls(keys[order], real - fake)

    def placed(self, keys: Keys, scores: Floats, bins: Integers) -> tuple[Floats, Integers]:
        """The scores and cells of rows with these keys, given what the scorer says of them."""
        index = find(self.sorted_keys, keys)
        is_other = index == len(self.sorted_keys)
        return np.where(is_other, scores, np.append(self.scores, 0.0)[index]), np.where(is_other, index + bins, index)
