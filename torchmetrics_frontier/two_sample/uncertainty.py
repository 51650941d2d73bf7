"""The standard errors of a frontier integral, and of the difference between two."""

import math
from dataclasses import dataclass

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.serialization import Report
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.estimation.integral import IntegralScore, jackknife, variance
from torchmetrics_frontier.quantizers.counting import Tally
from torchmetrics_frontier.two_sample.evaluation import SIDES, Evaluation, as_runs


@dataclass(frozen=True)
class Influences:
    """How far each of this rank's rows moves the value. Their squares and `other_variance` add up to its variance."""

    by_side: dict[str, Floats]
    other_variance: float = 0.0

    @classmethod
    def of(cls, value: float, evaluation: Evaluation, score: IntegralScore, world: World) -> "Influences":
        """From whichever part gives the value: the best cells, or for a far model the coarse cells or the limit.

        Every rank must call it.
        """
        if not evaluation.runs:
            return cls({}, math.nan)
        if value == score(evaluation.runs):
            return cls._of_cells(evaluation.best, evaluation.sets, score, world)
        coarse = cls._of_cells(evaluation.coarse, evaluation.sets, score, world)
        if value == score(as_runs(evaluation.coarse)):
            return coarse
        slope, stderr = evaluation.refinement.noise_of_limit()
        by_side = {side: slope * rows for side, rows in coarse.by_side.items()}
        return cls(by_side, slope**2 * coarse.other_variance + stderr**2)

    @classmethod
    def _of_cells(cls, tally: Tally, sets: SampleSets, score: IntegralScore, world: World) -> "Influences":
        """For the mean over runs.

        Each row's influence is averaged over the runs before it is squared. Averaging the runs' variances instead
        would ignore the noise that averaging removes, and be twice too high in many dimensions.
        """
        runs = as_runs(tally)
        by_run = [jackknife(run).influences for run in runs]
        averaged = cls(
            {
                side: tally.look_up(side, [run[index] for run in by_run]) * sets[side].shard.is_counted
                for index, side in enumerate(SIDES)
                if side in tally.local_cells
            }
        )
        if len(runs) == 1:
            return averaged
        # Runs also differ in how good their cells are, which no row's influence shows.
        of_one_run = np.mean([variance(run) for run in runs])
        explained = (of_one_run - averaged.stderr(world) ** 2) / (len(runs) - 1)
        observed = np.var([score([run]) for run in runs], ddof=1) / len(runs)
        return cls(averaged.by_side, max(0.0, float(observed - explained)))

    def stderr(self, world: World) -> float:
        """Every rank must call it."""
        by_rank = world.gather(lambda: sum(float(np.square(rows).sum()) for rows in self.by_side.values()))
        return math.sqrt(sum(by_rank) + self.other_variance)

    def minus(self, other: "Influences") -> "Influences":
        """Rows are paired by position. Noise that a pair shares cancels, and that of unrelated rows adds up."""
        sides = self.by_side.keys() & other.by_side.keys()
        by_side = {side: self.by_side[side] - other.by_side[side] for side in sorted(sides)}
        return Influences(by_side, self.other_variance + other.other_variance)


@dataclass(frozen=True)
class Difference(Report):
    """One model's frontier integral minus another's. It is negative if the first is the better.

    Attributes:
        value: The difference.
        stderr: Its standard error, without the noise of the shared reference, or that of any shared latents.
        p_value: The chance of so large a difference, in either direction, if the models were equally good.
    """

    value: float
    stderr: float
    p_value: float

    @classmethod
    def of(cls, value: float, stderr: float) -> "Difference":
        if stderr == 0:
            return cls(value, stderr, float(value == 0))
        return cls(value, stderr, math.erfc(abs(value) / stderr / math.sqrt(2)))

    def __str__(self) -> str:
        return f"{self.value:+.4f} ± {self.stderr:.4f} (standard error), p = {self.p_value:.2g}"
