"""What the path has found before a score is applied, and what a score is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SampleSets, prepare
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.quantization.counting import Tally
from torchmetrics_frontier.quantization.protocol import FittedQuantizer

Value = float | FrontierCurve | PRDCurve
Curve = FrontierCurve | MAUVECurve | PRDCurve
SIDES = ("real", "fake")


class Score(Protocol):
    """Maps the counts of several runs to a metric's value and its curve. No runs give NaN."""

    name: ClassVar[str]

    def __call__(self, runs: Sequence[Counts]) -> Value: ...

    def curve(self, runs: Sequence[Counts]) -> Curve: ...


@dataclass(frozen=True)
class Evaluation:
    """The sets, their counts and the cells. It has no runs if the rows could not be scored, and `notes` says why."""

    notes: list[str]
    sets: SampleSets = field(default_factory=lambda: prepare(dict.fromkeys(SIDES, Rows()), World(CPU)))
    tally: Tally = field(default_factory=Tally)
    quantizer: FittedQuantizer | None = None
    is_blind: bool = True

    @property
    def runs(self) -> list[Counts]:
        return [Counts(*(run[side].astype(np.float64) for side in SIDES)) for run in self.tally.runs]
