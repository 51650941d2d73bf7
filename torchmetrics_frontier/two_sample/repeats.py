"""What repeats mean: a data set may hold a sample twice, discrete data repeats by chance, and a model collapses."""

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier.data.hashing import Keys, occurrences, scramble
from torchmetrics_frontier.data.rows import Integers

Mask = NDArray[np.bool_]
#: So many copies of a row are enough for a cell.
MANY = 10
#: A class of over this share of its side is a point or a mode of the data. That is not so for copies, if there are so
#: many classes and it has under so many times the usual number.
_LARGEST_SHARE, _FEWEST_CLASSES, _UNUSUAL = 0.01, 20, 4
#: Data is discrete if this share of the real rows repeat and are generated too, or of those that a perfect model would.
_SHARED = 0.25
#: Columns that depend on each other make whole rows agree up to so many times as often as independent ones.
_CORRELATED = 10.0
#: The model may repeat itself so many standard errors more than the data does.
_BY_CHANCE = 3.0
#: With so many surplus copies for each other one, a row is more likely than not to count in full.
_PLAIN_COLLAPSE = 8.0


def repeat_by_chance(rows: NDArray[np.float32], counts: Integers, size: int, num_distinct: int) -> bool:
    """Whether the values of the columns explain how often `size` rows repeat, from some of them and their `counts`."""
    expected, total = size**2 / 2, int(counts.sum())
    for column in rows.T:
        ties = np.bincount(np.unique(column, return_inverse=True)[1], counts)
        expected *= float(ties @ (ties - 1)) / max(1, total * (total - 1))
        if _CORRELATED * expected < max(1, size - num_distinct):
            return False
    return True


def are_independent(real: Integers, fake: Integers) -> Mask:
    """From the counts of classes of alike rows, those whose members are independent draws from one point or mode."""
    is_repeated, misses = real > 1, real.sum() / (real.sum() + fake.sum())
    if_perfect = real[is_repeated] @ (1 - misses ** (real[is_repeated] - 1))
    if real[is_repeated].sum() > _SHARED * real.sum() and real[is_repeated & (fake > 0)].sum() > _SHARED * if_perfect:
        return np.ones(len(real), np.bool_)
    return np.asarray(_stand_out(real) | (real >= MANY) & (fake > 0))


def is_too_large(counts: Integers) -> Mask:
    return np.asarray(counts > max(MANY, _LARGEST_SHARE * counts.sum()))


def _stand_out(counts: Integers) -> Mask:
    held = counts[counts > 0]
    return np.asarray(is_too_large(counts) & ((counts > _UNUSUAL * np.median(held)) | (len(held) < _FEWEST_CLASSES)))


def are_surplus(copies: Integers, keys: Keys, sides: Integers, is_independent: Mask) -> Mask:
    """The generated rows that repeat an earlier one of their class of `copies`, beyond the data's own rate of repeats.

    If the data has none, these are all but the first, and with many copies that one too. A model that makes each sample
    m times then reads about 1 − ln m/(m − 1) for small m, and rises smoothly to the truth of 1.
    """
    real, fake = (np.bincount(copies[sides == side], minlength=len(is_independent)) for side in (0, 1))
    # Where both sides draw one point, its counts are compared instead.
    is_real = (sides == 0) & ~(_stand_out(real) | is_independent & (fake > 0))[copies]
    is_fake = (sides == 1) & ~(is_independent & (real > 0))[copies]
    # Real copies with other conditions are no repeats that a model should make.
    counts, growth = np.unique(keys[is_real], return_counts=True)[1], max(1.0, fake.sum() / real.sum())
    distinct_share = 1.0
    if len(counts):
        error = np.sqrt(2 * np.square(counts - counts.mean()).sum()) / counts.sum()
        distinct_share = (np.exp(-_BY_CHANCE * error) / counts.mean()) ** growth  # more rows repeat more

    places = np.flatnonzero(is_fake)
    earlier = occurrences(copies[places].astype(np.uint64))
    allowed = int(min(len(places), (earlier == 0).sum() / max(distinct_share, 1e-9) + 0.5))
    is_surplus = np.zeros(len(copies), np.bool_)
    is_surplus[places[np.argsort(earlier, kind="stable")[allowed:]]] = True
    is_surplus[places[earlier >= max(MANY, 2 * growth * counts.max(initial=0))]] = True
    # Each class has a number from 0 to 1, and loses its first copies too once the surplus is large enough for that.
    surplus, luck = np.bincount(copies, is_surplus), np.zeros(len(is_independent), np.uint64)
    np.maximum.at(luck, copies, keys)
    is_plain = scramble(luck) / 2**64 > np.exp(-np.square(surplus / (fake - surplus).clip(min=1) / _PLAIN_COLLAPSE))
    return np.asarray(is_surplus | is_fake & is_plain[copies])
