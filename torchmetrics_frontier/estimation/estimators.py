"""Estimators of a distribution from its counts per cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime import arguments

Floats = NDArray[np.float64]
EstimatorOption = Literal["plug-in", "krichevsky-trofimov", "laplace", "braess-sauer", "good-turing"] | float


@dataclass(frozen=True)
class Counts:
    """How many rows of each side fell into each cell.

    If rows depend on each other, `by_unit` splits the counts among independent units, in shape (sides, units, cells).
    """

    real: Floats
    fake: Floats
    by_unit: Floats | None = None

    @classmethod
    def of(cls, table: NDArray[Any]) -> Counts:
        """From counts in shape (sides, units, cells). A single unit stands for independent rows."""
        real, fake = table.sum(1, np.float64)
        return cls(real, fake, table.astype(np.float64) if table.shape[1] > 1 else None)

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.real, self.fake))

    @property
    def sides(self) -> Floats:
        return np.stack([self.real, self.fake])

    @property
    def independent(self) -> Floats:
        """How many independent rows or units each cell holds."""
        return self.real + self.fake if self.by_unit is None else self.by_unit.any(0).sum(0, np.float64)

    def merged(self, cells: NDArray[np.int64]) -> Counts:
        """In new cells, given the one that each of these belongs to."""
        table = self.sides[:, None] if self.by_unit is None else self.by_unit
        count, lines = cells.max(initial=-1) + 1, np.arange(2 * table.shape[1])[:, None]
        sums = np.bincount((lines * count + cells).ravel(), table.ravel(), len(lines) * count)
        return Counts.of(sums.reshape(*table.shape[:2], count))


class Levels(NamedTuple):
    """The counts at each level of blur. They stand for cells (level, bin), if a row draws its level by the weights."""

    counts: Sequence[Counts]
    weights: Sequence[float]


Run = Counts | Levels


def levels_of(run: Run) -> Iterator[tuple[Counts, float]]:
    """With their weights."""
    return zip(*run, strict=True) if isinstance(run, Levels) else iter([(run, 1.0)])


def as_weights(name: str, values: Any) -> Floats:
    """A user's counts or probabilities as a checked vector."""
    weights = np.asarray(values.detach().cpu().double() if isinstance(values, Tensor) else values, np.float64)
    if weights.ndim != 1:
        raise ValueError(f"`{name}` must have one entry per cell, got shape {weights.shape}.")
    invalid = ~(np.isfinite(weights) & (weights >= 0))
    if invalid.any():
        raise ValueError(f"`{name}` must be finite and not negative, got {weights[invalid][0]}.")
    return weights


def as_counts(real: Any, fake: Any, names: tuple[str, str] = ("real_counts", "fake_counts")) -> Counts:
    """Two checked vectors over the same cells."""
    counts = Counts(as_weights(names[0], real), as_weights(names[1], fake))
    if len(counts.real) != len(counts.fake):
        raise ValueError(
            f"`{names[0]}` and `{names[1]}` must cover the same cells, "
            f"got lengths {len(counts.real)} and {len(counts.fake)}."
        )
    return counts


def require_whole(purpose: str, *sides: Floats) -> None:
    if any((side % 1).any() for side in sides):
        raise ValueError(f"{purpose} needs whole counts. Only the 'plug-in' estimator takes probabilities.")


def missing_mass(counts: Floats) -> float:
    """Good's estimate of the probability of the cells that were not seen: the share of rows alone in their cell."""
    require_whole("The missing mass", counts)
    return float((counts == 1).sum() / counts.sum())


def _braess_sauer(counts: Floats) -> Floats:
    return np.where(counts == 0, 0.5, np.where(counts == 1, 2.0, counts + 0.75))


def _good_turing(counts: Floats) -> Floats:
    values, cell_value, frequencies = np.unique(counts, return_inverse=True, return_counts=True)
    next_frequencies = np.append(np.where(np.diff(values) == 1, frequencies[1:], 0), 0)
    weights = np.where(values > next_frequencies, values, (next_frequencies + 1) * (values + 1) / frequencies)
    return np.asarray(weights[cell_value])


_WEIGHTS: dict[str, Callable[[Floats], Floats]] = {
    "plug-in": lambda counts: counts,
    "krichevsky-trofimov": lambda counts: counts + 0.5,
    "laplace": lambda counts: counts + 1.0,
    "braess-sauer": _braess_sauer,
    "good-turing": _good_turing,
}


def check_estimator(estimator: object, *also_allowed: str) -> None:
    """Require the name of an estimator, or a number b for add-b."""
    if estimator == "jackknife" and "jackknife" not in also_allowed:
        raise ValueError(
            "`estimator='jackknife'` is for the frontier integral only: point by point it gives curves that are "
            f"not monotone. Use one of {', '.join(map(repr, _WEIGHTS))}, or a number b for add-b."
        )
    if isinstance(estimator, str):
        arguments.choice("estimator", estimator, [*also_allowed, *_WEIGHTS], "a number b for add-b")
    elif estimator != 0 or isinstance(estimator, bool):
        arguments.between("estimator", estimator)


def estimate(counts: Run, estimator: EstimatorOption) -> tuple[Floats, Floats]:
    """The estimates of P and Q."""
    if isinstance(counts, Levels):
        p, q = np.hstack([weight * np.stack(estimate(level, estimator)) for level, weight in levels_of(counts)])
        return p, q
    if estimator not in ("plug-in", 0):
        require_whole(f"`estimator={estimator!r}`", *counts)
    weigh = _WEIGHTS[estimator] if isinstance(estimator, str) else lambda side: side + float(estimator)
    real, fake = map(weigh, counts)
    return real / real.sum(), fake / fake.sum()
