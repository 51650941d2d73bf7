"""Deals rows to the two sides many at a time, which makes a permutation test cheap and keeps it exact.

Each side's rows are put at random into hands of one size. If P = Q, a hand is as likely on one side as on the other.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.estimation.permutation import NUM_PERMUTATIONS

#: The smaller side fills at least so many hands. The test loses about one part in this number of its evidence.
_HANDS_PER_SIDE = 128
#: Deals are drawn so many at a time.
_CHUNK = 100


@dataclass(frozen=True)
class Hands:
    """A row that is left over is a hand of its own, whose copies are dealt one by one.

    Attributes:
        holders: With `rows` and `counts`, which hand holds how many copies of which row.
        sides: How often each hand is on each side, in shape (2, hands).
        decks: Hands are exchanged only with others of their deck.
    """

    holders: Integers
    rows: Integers
    counts: Integers
    sides: Integers
    decks: Integers

    @classmethod
    def of(cls, counts: Integers, strata: Integers, rng: np.random.Generator) -> "Hands":
        """From each row's count on both sides. No hand has rows of two strata."""
        num_rows, size = counts.shape[1], max(1, int(counts.sum(1).min()) // _HANDS_PER_SIDE)
        saves_time = counts.sum() < size * num_rows
        full, sides, decks, left = [np.empty((0, size), np.int64)], [], [], counts.copy()
        for stratum in np.unique(strata) if saves_time else ():
            inside = np.flatnonzero(strata == stratum)
            number = counts[:, inside].sum(1) // size
            # Few hands would hide the evidence in their rows.
            if number.min() < _HANDS_PER_SIDE // 16:
                continue
            for side, own in enumerate(counts[:, inside]):
                full.append(rng.permutation(inside.repeat(own))[: number[side] * size].reshape(-1, size))
                left[side] -= np.bincount(full[-1].ravel(), minlength=num_rows)
            sides.append(np.eye(2, dtype=np.int64).repeat(number, 1))
            decks.append(np.full(number.sum(), -1 - stratum))

        held, alone = np.concatenate(full), np.flatnonzero(left.any(0))
        pairs, copies = np.unique(np.arange(len(held))[:, None] * num_rows + held, return_counts=True)
        return cls(
            holders=np.r_[pairs // num_rows, len(held) + np.arange(len(alone))],
            rows=np.r_[pairs % num_rows, alone],
            counts=np.r_[copies, np.ones_like(alone)],
            sides=np.concatenate([*sides, left[:, alone]], 1),
            decks=np.concatenate([*decks, strata[alone]]),
        )

    def deal(self, rng: np.random.Generator) -> NDArray[np.float32]:
        """Each hand's surplus on the real side: as observed in the first column, and at random in the others."""
        surplus = np.empty((len(self.decks), 1 + NUM_PERMUTATIONS), np.float32)
        for deck in np.unique(self.decks):
            inside = np.flatnonzero(self.decks == deck)
            real, pooled = self.sides[0, inside], self.sides[:, inside].sum(0)
            expected = pooled * real.sum() / pooled.sum()
            surplus[inside, 0] = real - expected
            for start in range(1, 1 + NUM_PERMUTATIONS, _CHUNK):
                # One method takes time for each copy, and the other ten times as much for each hand.
                if pooled.sum() < 10 * len(pooled):
                    dealt = rng.multivariate_hypergeometric(pooled, real.sum(), _CHUNK, "count")
                else:
                    dealt = rng.multivariate_hypergeometric(pooled, real.sum(), _CHUNK, "marginals")
                surplus[inside, start : start + _CHUNK] = (dealt - expected).T
        return surplus
