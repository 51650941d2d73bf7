"""What the path has found before a score is applied, and what a score is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, TypeVar, cast

import numpy as np
import torch

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SampleSets, prepare
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.estimation.estimators import Counts, Floats
from torchmetrics_frontier.quantizers.counting import Tally
from torchmetrics_frontier.quantizers.protocol import FittedQuantizer
from torchmetrics_frontier.quantizers.refinement import Refinement
from torchmetrics_frontier.two_sample.conditions import Classes

Value = float | FrontierCurve | PRDCurve
Curve = FrontierCurve | MAUVECurve | PRDCurve
SIDES = ("real", "fake")
MIN_ROWS = 10
Result = TypeVar("Result")
#: So many rows that no estimator's smoothing shows.
_DISJOINT = Counts(np.array([1e8, 0]), np.array([0, 1e8]))


class Score(Protocol):
    """Maps the counts of several runs to a metric's value and its curve. No runs give NaN."""

    name: ClassVar[str]

    def __call__(self, runs: Sequence[Counts]) -> Value: ...

    def curve(self, runs: Sequence[Counts]) -> Curve: ...


@dataclass(frozen=True)
class Evaluation:
    """The counts of the sets. There are no runs if the rows could not be scored, and `notes` then says why.

    Attributes:
        quantizer: The first cells, which are drawn without a look at the sides if `is_blind`.
        shown: The counts in them, which a report shows.
        coarse: The same, fit for an estimate.
        refinement: Cells that may see more.
        best: The counts of the refinement if it does, and else `coarse`.
        crossed: With conditions, the counts of `shown` for each group of them.
        classes: With conditions that are labels, those.
    """

    notes: list[str]
    sets: SampleSets = field(default_factory=lambda: prepare(dict.fromkeys(SIDES, Rows()), World(CPU)))
    quantizer: FittedQuantizer | None = None
    is_blind: bool = True
    shown: Tally = field(default_factory=Tally)
    coarse: Tally = field(default_factory=Tally)
    refinement: Refinement = field(default_factory=lambda: Refinement(Tally()))
    best: Tally = field(default_factory=Tally)
    crossed: Tally = field(default_factory=Tally)
    classes: Classes | None = None

    @property
    def runs(self) -> list[Counts]:
        return as_runs(self.best)

    def limited(self, divergence: Callable[[Sequence[Counts]], Result]) -> Result:
        """A number or a frontier on the best cells, held between that on the coarse ones and the refinement's limit.

        Most estimators read higher on more cells. Without the floor, a slight fault that is found in a few learned
        cells would score better than none.
        """
        found = divergence(self.runs)
        coarse, highest = (np.array(divergence(runs)) for runs in (as_runs(self.coarse), [_DISJOINT]))
        held = np.minimum(np.maximum(np.array(found), coarse), self.refinement.limit(coarse, highest))
        if isinstance(found, FrontierCurve):
            diversity, quality = torch.from_numpy(held[:2])
            return cast(Result, FrontierCurve(diversity, quality, found.lambdas))
        return cast(Result, float(held))

    def scores(self) -> dict[str, Floats]:
        """The estimate of ln p/q for each of this rank's rows."""
        known = self.refinement.scores()
        return {name: known.get(name, np.full(len(rows.shard.rows), np.nan)) for name, rows in self.sets.items()}


def as_runs(tally: Tally) -> list[Counts]:
    return [Counts(*(run[side].astype(np.float64) for side in SIDES)) for run in tally.runs]
