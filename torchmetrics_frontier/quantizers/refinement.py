"""Cells that may see more than the first ones, which were drawn blind to the sides."""

from dataclasses import dataclass

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.quantizers.counting import Tally


@dataclass(frozen=True)
class Refinement:
    """The counts in those cells. This base class has nothing but the counts to go by."""

    tally: Tally

    def scores(self) -> dict[str, Floats]:
        """The estimate of ln p/q for this rank's rows of each set that it holds: here that of their cells."""
        sides = [(run["real"] + 0.5, run["fake"] + 0.5) for run in self.tally.runs]
        by_run = [np.log(real / real.sum() * fake.sum() / fake) for real, fake in sides]
        return {name: self.tally.look_up(name, by_run) for name in self.tally.local_cells}

    def limit(self, coarse: Floats, highest: Floats) -> Floats:
        """The most that a divergence may read, given its values on the first cells and for disjoint sides."""
        return np.full_like(highest, np.inf)

    def noise_of_limit(self) -> tuple[float, float]:
        """The limit's slope in the value on the first cells, and the standard error that it has besides."""
        return 0.0, 0.0

    def p_value(self, of_cells: float, world: World) -> float:
        """Of P = Q, given that of the first cells. Every rank must call it."""
        return of_cells
