"""What the pipeline has found before a score is applied, and what a score is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SIDES, SampleSets, prepare
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.estimation.estimators import Floats, Run
from torchmetrics_frontier.quantizers.counting import Tally
from torchmetrics_frontier.quantizers.learned.learner import Learned
from torchmetrics_frontier.two_sample.cells import DrawnCells
from torchmetrics_frontier.two_sample.conditions import Classes

Value = float | FrontierCurve | PRDCurve
Curve = FrontierCurve | MAUVECurve | PRDCurve
MIN_ROWS = 10


class Score(Protocol):
    """Maps the counts of several runs to a metric's value and its curve. No runs give NaN."""

    name: ClassVar[str]

    def __call__(self, runs: Sequence[Run]) -> Value: ...

    def curve(self, runs: Sequence[Run]) -> Curve: ...


@dataclass(frozen=True)
class Evaluation:
    """The counts that give the value. There are none if the rows could not be scored, and `notes` then says why.

    Attributes:
        classes: With conditions that are labels, those.
        learned: What the learner found, if the counts are in its bins.
        cells: Otherwise the cells that they are in.
    """

    notes: list[str]
    sets: SampleSets = field(default_factory=lambda: prepare(dict.fromkeys(SIDES, Rows()), World(CPU)))
    tally: Tally = field(default_factory=Tally)
    classes: Classes | None = None
    learned: Learned | None = None
    cells: DrawnCells | None = None

    def scores(self) -> dict[str, Floats]:
        """The estimate of ln p/q for each of this rank's rows, without blur."""
        scores = {name: np.full(len(rows.shard.rows), np.nan) for name, rows in self.sets.items()}
        tally = self.tally.sharp()
        by_run = [
            np.log((real + 0.5) / (real + 0.5).sum() * (fake + 0.5).sum() / (fake + 0.5)) for real, fake in tally.counts
        ]
        scores |= {name: tally.look_up(name, by_run) for name in tally.local_cells}
        if self.learned:  # the cell of a repeated row says more than the learner
            groups = self.sets["real"].groups
            for name, learned in self.learned.scores.items():
                keys = self.sets[name].shard.keys
                scores[name] = np.where(np.isin(keys, groups.frequent), scores[name], learned)
                if groups.num_surplus and name == "fake":
                    surplus = np.log(0.5 / (groups.num_surplus + 0.5) * self.sets[name].size / self.sets["real"].size)
                    scores[name][np.isin(keys, groups.collapsed) | groups.is_surplus[name]] = surplus
        return scores
