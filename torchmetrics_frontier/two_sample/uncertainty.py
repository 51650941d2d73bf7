"""The standard errors of a frontier integral, and of the difference between two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.serialization import Report
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.estimation.integral import IntegralScore, jackknife, variance
from torchmetrics_frontier.two_sample.evaluation import SIDES, Evaluation
from torchmetrics_frontier.two_sample.pipeline import learn
from torchmetrics_frontier.two_sample.presets import Preset

#: The learner is fitted again with other seeds, until that has taken about so many values: once at least, and at most
#: so many times. A narrow row costs as much as one of this width.
_REFITTED_VALUES, _MOST_REFITS, _LEAST_WIDTH = 8_000_000, 4, 200
#: A row also moves the value through the fits that it is part of. If the share ρ of a linear score is signal, that
#: multiplies the variance by about 1 + 2(1 − ρ), and two dealings of ten folds disagree by (1 − ρ)/10. Other cells add
#: to that disagreement, though their effect is measured. So the factor stops where errors matched the spread best.
_PER_DISAGREEMENT, _MOST_THROUGH_FITS = 20.0, 1.4


@dataclass(frozen=True)
class Influences:
    """How far each of this rank's rows moves the value. Their squares and `other_variance` add up to its variance.

    That other part is the fit's own, and is estimated with these `degrees` of freedom.
    """

    by_side: dict[str, Floats]
    other_variance: float = 0.0
    degrees: float = math.inf

    @classmethod
    def of(cls, evaluation: Evaluation, preset: Preset, score: IntegralScore, world: World) -> "Influences":
        """Every rank must call it."""
        if not evaluation.tally.runs:
            return cls({}, math.nan)
        if evaluation.learned:
            return cls._of_learner([evaluation, *_refits(evaluation, preset, world)], score, world)
        averaged, runs = cls._of_rows(evaluation), evaluation.tally.counts
        if len(runs) == 1:
            return averaged
        # Runs also differ in how good their cells are, which no row's influence shows.
        of_one_run = np.mean([variance(run) for run in runs])
        explained = (of_one_run - averaged.stderr(world) ** 2) / (len(runs) - 1)
        observed = np.var([score([run]) for run in runs], ddof=1) / len(runs)
        return cls(averaged.by_side, max(0.0, float(observed - explained)))

    @classmethod
    def _of_rows(cls, evaluation: Evaluation) -> "Influences":
        """In fixed cells, averaged over the runs or levels.

        Averaging their variances instead would ignore the noise that averaging removes, and be twice too high in many
        dimensions.
        """
        tally, by_run = evaluation.tally, [jackknife(run).influences for run in evaluation.tally.counts]
        return cls(
            {
                side: tally.look_up(side, [run[index] for run in by_run]) * evaluation.sets[side].shard.is_counted
                for index, side in enumerate(SIDES)
                if side in tally.local_cells
            }
        )

    @classmethod
    def _of_learner(cls, fits: Sequence[Evaluation], score: IntegralScore, world: World) -> "Influences":
        """Of the first fit. The others show how much of its value is luck."""
        by_fit = [cls._of_rows(fit) for fit in fits]
        rows = np.array([np.concatenate([np.empty(0), *own.by_side.values()]) for own in by_fit])
        scores = np.array([np.concatenate(list(fit.scores().values())) for fit in fits])
        scores = np.tanh(scores / 2) * np.concatenate([part.shard.is_counted for part in fits[0].sets.values()])
        local = rows.var(0, ddof=1).sum(), scores.var(0, ddof=1).sum(), np.square(scores).mean(0).sum()
        explained, disagreement, total = np.sum(world.gather(lambda: local), 0)
        factor = min(_MOST_THROUGH_FITS, 1 + _PER_DISAGREEMENT * disagreement / max(total, 1e-12))
        observed = np.var([score(fit.tally.estimated) for fit in fits], ddof=1)
        # Cells that hold one side only give no row any influence, though another draw may put a row there.
        one_row = sum(1 / part.size for part in fits[0].sets.values()) / 3
        by_side = {side: math.sqrt(factor) * own for side, own in by_fit[0].by_side.items()}
        return cls(by_side, max(one_row**2, float(observed - explained)), len(fits) - 1)

    def stderr(self, world: World) -> float:
        """Every rank must call it."""
        by_rank = world.gather(lambda: sum(float(np.square(rows).sum()) for rows in self.by_side.values()))
        return math.sqrt(sum(by_rank) + self.other_variance)

    def minus(self, other: "Influences") -> "Influences":
        """Rows are paired by position. Noise that a pair shares cancels, and that of unrelated rows adds up."""
        sides = self.by_side.keys() & other.by_side.keys()
        by_side = {side: self.by_side[side] - other.by_side[side] for side in sorted(sides)}
        return Influences(by_side, self.other_variance + other.other_variance, self.degrees + other.degrees)


def _refits(evaluation: Evaluation, preset: Preset, world: World) -> list[Evaluation]:
    sets = evaluation.sets
    values = sum(rows.size for rows in sets.values()) * max(_LEAST_WIDTH, sets["real"].layout.width)
    count = min(_MOST_REFITS, max(1, _REFITTED_VALUES // values))
    seeds = np.random.SeedSequence(preset.seed).generate_state(count)
    return [learn(sets, replace(preset, seed=int(seed)), evaluation.classes, world) for seed in seeds]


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
    def of(cls, value: float, influences: Influences, world: World) -> "Difference":
        """By Student's t, with Welch and Satterthwaite's degrees of freedom."""
        stderr = influences.stderr(world)
        if stderr == 0:
            return cls(value, stderr, float(value == 0))
        degrees = influences.degrees / max(1e-6, influences.other_variance / stderr**2) ** 2
        return cls(value, stderr, float(2 * stdtr(degrees, -abs(value) / stderr)))

    def __str__(self) -> str:
        return f"{self.value:+.4f} ± {self.stderr:.4f} (standard error), p = {self.p_value:.2g}"
