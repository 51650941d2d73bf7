"""Estimators of a distribution from its counts per cell."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchmetrics_frontier import arguments
from torchmetrics_frontier.rows import Floats


class Counts(NamedTuple):
    """How many rows of each side fell into each cell."""

    real: Floats
    fake: Floats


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
    return weights[cell_value]


_WEIGHTS: dict[str, Callable[[Floats], Floats]] = {
    "plug-in": lambda counts: counts,
    "krichevsky-trofimov": lambda counts: counts + 0.5,
    "laplace": lambda counts: counts + 1.0,
    "braess-sauer": _braess_sauer,
    "good-turing": _good_turing,
}


@dataclass(frozen=True)
class Estimator:
    """A named estimator, or add-b for a number b. The jackknife corrects the plug-in estimate afterwards."""

    name: str | float

    @classmethod
    def parse(cls, estimator: str | float, *, allow_jackknife: bool = False) -> "Estimator":
        if estimator == "jackknife" and not allow_jackknife:
            raise ValueError(
                "`estimator='jackknife'` is for the frontier integral only: point by point it gives curves that are "
                f"not monotone. Use one of {', '.join(map(repr, _WEIGHTS))}, or a number b for add-b."
            )
        if isinstance(estimator, str):
            names = ["jackknife", *_WEIGHTS] if allow_jackknife else list(_WEIGHTS)
            arguments.choice("estimator", estimator, names, "a number b for add-b")
            return cls(estimator)
        is_zero = estimator == 0 and not isinstance(estimator, bool)
        return cls("plug-in" if is_zero else arguments.between("estimator", estimator))

    @property
    def is_jackknife(self) -> bool:
        return self.name == "jackknife"

    def __call__(self, counts: Counts) -> tuple[Floats, Floats]:
        """The estimates of P and Q."""
        if self.name != "plug-in":
            require_whole(f"`estimator={self.name!r}`", *counts)
        real, fake = map(self._weights, counts)
        return real / real.sum(), fake / fake.sum()

    def _weights(self, counts: Floats) -> Floats:
        if not isinstance(self.name, str):
            return counts + self.name
        return counts if self.is_jackknife else _WEIGHTS[self.name](counts)
