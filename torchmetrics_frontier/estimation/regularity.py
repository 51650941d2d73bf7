"""The constants of an f-divergence that the bounds of Liu et al. 2021 need, read from the divergence itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.estimation.divergences import CELL_TERMS, FDivergence, FDivergenceOption
from torchmetrics_frontier.estimation.estimators import Floats
from torchmetrics_frontier.estimation.integral import integral_terms

BoundedDivergence = FDivergenceOption | Literal["frontier-integral"]
#: The ratios p/q at which f is read run from e⁻¹⁸ to e¹⁸. Beyond, rounding would swamp its second differences.
_STEP, _NUM_STEPS = 0.02, 900
#: A curvature is unbounded if it still grows by this factor over the last so many steps, or with half the step.
_GROWTH, _LAST_STEPS = 1.5, 200
#: A curvature below this is rounding.
_FLAT = 1e-3


class Side(NamedTuple):
    """A change of one side's mass in a cell from a to b moves its term by at most |a − b|·`at(max(a, b))`.

    For P, `log_slope` is the paper's C₁, `slope` the larger of C₀* and C₂, and `alone` is C₀*: the term of mass that
    the other side lacks. For Q, the stars change places.
    """

    log_slope: float
    slope: float
    alone: float

    def at(self, mass: float) -> float:
        return self.slope - self.log_slope * math.log(mass)


@dataclass(frozen=True)
class Regular:
    """D(P‖λP + (1 − λ)Q) for λ = `interpolation`."""

    divergence: BoundedDivergence
    interpolation: float

    def __post_init__(self) -> None:
        if not callable(self.divergence):
            arguments.choice("divergence", self.divergence, ["frontier-integral", *CELL_TERMS], "a convex function")
        if self.interpolation != 0:
            arguments.between("interpolation", self.interpolation, 0, 1)

    def terms(self, p: Floats, q: Floats) -> Floats:
        """Each cell's, with f′(1) = 0 so that none is negative."""
        near_one = self._terms(np.array([1 - 1e-5, 1 + 1e-5]), np.ones(2))
        return np.asarray(self._terms(p, q) - (p - q) * round((near_one[1] - near_one[0]) / 2e-5, 7))

    def _terms(self, p: Floats, q: Floats) -> Floats:
        mixture = (1 - self.interpolation) * q + self.interpolation * p
        if self.divergence == "frontier-integral":
            return integral_terms(p, mixture)
        return FDivergence(self.divergence).terms(p, mixture)

    @cached_property
    def alone(self) -> tuple[float, float]:
        """The terms of a unit of mass that only P has, and that only Q has. It raises if one is infinite."""
        of_p, of_q = map(float, self.terms(np.array([1.0, 0.0]), np.array([0.0, 1.0])))
        if not math.isfinite(of_p + of_q):
            cure = " Pass an `interpolation` above 0." if math.isfinite(of_q) else ""
            raise self._refusal(f"it is infinite if one side has a cell that the other lacks.{cure}")
        return of_p, of_q

    def sides(self) -> tuple[Side, Side]:
        """Of P and of Q, to three digits. It raises if the divergence breaks an assumption."""
        return (
            self._side(lambda t: self.terms(t, np.ones_like(t)), *self.alone),
            self._side(lambda t: self.terms(np.ones_like(t), t), *self.alone[::-1]),
        )

    def _side(self, f: Callable[[Floats], Floats], alone: float, at_zero: float) -> Side:
        ratios = np.exp(_STEP * np.arange(-_NUM_STEPS, _NUM_STEPS + 1))
        values = f(ratios)
        slopes = np.diff(values) / np.diff(ratios)
        curvatures = np.diff(slopes) / _STEP  # t·f″(t)
        if curvatures[0] > _GROWTH * max(_FLAT, curvatures[_LAST_STEPS]):
            raise self._refusal("its slope grows faster than ln(1/t) as the ratio t of the two sides nears 0.")
        if curvatures.max() > _GROWTH * np.convolve(curvatures, [0.25, 0.5, 0.25]).max():
            raise self._refusal("it has a kink, and so no second derivative.")
        small = slice(_NUM_STEPS)
        logs = np.maximum(1, -np.log(ratios[small]) - _STEP / 2)
        # The first curvature is what the slope gains with each unit of ln(1/t) beyond the ratios that were read.
        log_slope = max((-slopes[small] / logs).max(), curvatures[0])
        # A term falls most steeply from no mass at all. With this the bound on a change holds for any f.
        from_zero = ((at_zero - values[small]) / ratios[small] - log_slope * logs).max()
        return Side(*(float(f"{c:.3g}") for c in (log_slope, max(alone, curvatures.max() / 2, from_zero), alone)))

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"The bounds of Liu et al. do not hold for the divergence {self.divergence!r}: {reason}")
