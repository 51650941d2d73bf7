"""Rows that occur very often. No fit may score a row by its own copies, so it would miss a collapse."""

from dataclasses import dataclass

import numpy as np

from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Floats, Integers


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
