"""Deals this rank's rows to folds and levels by their keys, so that order, batches and ranks do not matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.data.hashing import Keys, scramble
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.quantizers.learned.blur import DEVIATIONS, NUM_DRAWS

NUM_FOLDS = 10
_NUM_BLURRED = len(DEVIATIONS) - 1


class Seats(NamedTuple):
    """What is known of each row, in shape (..., folds, rows). Folds are padded to one length with weights of 0.

    Attributes:
        places: Its index in the flattened folds of all rows.
        sides: 0 if it is real and 1 if it is fake.
        weights: 1 if it counts.
        kinds: 0 or 1. Rows of one kind stand in one relation to the geometry that scores them.
        draws: The index of its noise.
    """

    places: Tensor
    sides: Tensor
    weights: Tensor
    kinds: Tensor
    draws: Tensor

    @classmethod
    def unpack(cls, places: Tensor, facts: Tensor) -> Seats:
        """`facts` hold a bit for each of the three flags, and above those the draw."""
        return cls(places, facts & 1, (facts & 2).div(2), (facts & 4).div(4), facts >> 3)

    def at(self, *index: int | slice) -> Seats:
        return Seats(*(part[index] for part in self))


class Balance(NamedTuple):
    """The weight of one row of each side, such that the sides weigh the same and all rows as much as they tell.

    Sums of rows in groups vary `repeats` times as much as those of independent rows.
    """

    real: float
    fake: float
    repeats: float

    @classmethod
    def of(cls, sizes: Floats, repeats: float) -> Balance:
        real, fake = 2 * sizes[::-1] / sizes.sum()
        return cls(float(real), float(fake), repeats)

    @property
    def noise(self) -> float:
        """If P = Q, the variance of a weighted difference of sums, for each unit of the rows' sum of squares."""
        return self.real * self.fake * self.repeats

    def difference(self, sums: Tensor) -> Tensor:
        """Of sums in shape (folds, sides, ...)."""
        return (self.real * sums[:, 0]).sub_(sums[:, 1], alpha=self.fake)

    def total(self, sums: Tensor) -> Tensor:
        return (self.real * sums[:, 0]).add_(sums[:, 1], alpha=self.fake)


@dataclass(frozen=True)
class Folds:
    """`positions` has each seat's row among this rank's real and then fake rows, or −1. `seats_of_rows` is the inverse.

    `windows` holds the seats of the rows that each level scores. The sharp level scores `everyone`, and its window is
    only for the stack. A window holds these `shares` of the sides, whose `sizes` are over all ranks.
    In `originals`, surplus copies have no weight. If the experts learned from those, they would know the first copy.
    """

    positions: Integers
    seats_of_rows: Tensor
    everyone: Seats
    originals: Seats
    windows: Seats
    sizes: Floats
    shares: Floats

    @classmethod
    def deal(
        cls,
        folds: Integers,
        tickets: Keys,
        sides: Integers,
        is_counted: NDArray[np.bool_],
        is_surplus: NDArray[np.bool_],
        kinds: NDArray[np.bool_],
        sizes: Floats,
        least: int,
        levels: Sequence[int],
        device: torch.device,
    ) -> Folds:
        """Rows with equal `tickets` share their noise and their levels.

        A level scores `least` rows a side, or a seventh of them if that is more. Each row then has one blurred level.
        """
        # Sorting makes the sums independent of the order fed. Leading digits give the turn, and last ones the noise.
        mixed = scramble(tickets) & ~np.uint64(1) | sides.astype(np.uint64)
        order, turns = np.argsort(mixed), np.modf(_in_folds(mixed))[0]
        order = order[np.argsort(folds[order].astype(np.uint8), kind="stable")]
        positions = _padded(order, np.bincount(folds, minlength=NUM_FOLDS))
        seats_of_rows = np.empty_like(order)
        seats_of_rows[order] = np.flatnonzero(positions >= 0)

        def by_seat(values: NDArray[Any]) -> NDArray[Any]:
            return np.asarray(np.append(values, values.dtype.type(0))[positions])

        draws = ((mixed >> np.uint64(1)) % np.uint64(NUM_DRAWS)).astype(np.int64)
        shares = np.clip(least / sizes, 1 / _NUM_BLURRED, 1)
        windows = _windows(by_seat(turns), by_seat(shares[sides] * is_counted), levels)
        # One copy takes all to the device.
        parts = by_seat(sides + 2 * is_counted + 4 * kinds + 8 * draws).ravel(), windows.ravel(), seats_of_rows
        facts, places, inverse = torch.from_numpy(np.concatenate(parts)).to(device).split([*map(len, parts)])
        places, all_places = places.view(len(levels), NUM_FOLDS, -1), torch.arange(len(facts), device=device)
        everyone = Seats.unpack(all_places.view(positions.shape), facts.view(positions.shape))
        in_windows = Seats.unpack(places.clamp(min=0), facts[places] * (places >= 0))
        originals = everyone
        if is_surplus.any():
            originals = everyone._replace(weights=everyone.weights * torch.from_numpy(by_seat(~is_surplus)).to(device))
        return cls(positions, inverse, everyone, originals, in_windows, sizes, shares)

    def by_level(self, of_windows: Tensor, of_everyone: Tensor, fill: int) -> Tensor:
        """Each seat's value at each level, which is `fill` where the level leaves it out. The last level is sharp."""
        count, seats = self.positions.size, self.windows
        places = torch.where(seats.weights > 0, seats.places, count).flatten(1)
        table = of_windows.new_full((len(places), count + 1), fill).scatter_(1, places, of_windows.flatten(1))
        return torch.cat([table[:-1, :count], torch.where(self.everyone.weights > 0, of_everyone, fill).view(1, -1)])

    def as_fed(self, by_seat: Tensor) -> NDArray[Any]:
        """From shape (..., seats) to (..., rows), on the host."""
        return by_seat[..., self.seats_of_rows].cpu().numpy()


def _windows(turns: Floats, shares: Floats, levels: Sequence[int]) -> Integers:
    """For each level and fold, the seats in its window. A seat's `turn` lies on a circle, which the levels go round."""
    starts = np.array(levels, np.float32)[:, None, None] % _NUM_BLURRED / _NUM_BLURRED
    along = turns.astype(np.float32) + starts
    is_inside = along - np.floor(along) < shares.astype(np.float32)
    return _padded(np.flatnonzero(is_inside) % turns.size, is_inside.sum(2).ravel())


def folds_of(tickets: Keys) -> Integers:
    return _in_folds(scramble(tickets)).astype(np.int64)


def _in_folds(mixed: Keys) -> Floats:
    """From 0 to under the number of folds."""
    return np.asarray((mixed >> np.uint64(24)).astype(np.int64) * (NUM_FOLDS / 2**40))


def without_each_fold(by_fold: Tensor) -> Tensor:
    return by_fold.sum(0) - by_fold


def _padded(values: Integers, lengths: Integers) -> Integers:
    """In consecutive rows of these lengths, which are filled up with −1."""
    table = np.full((len(lengths), int(lengths.max(initial=1))), -1)
    table[np.arange(table.shape[1]) < lengths[:, None]] = values
    return table
