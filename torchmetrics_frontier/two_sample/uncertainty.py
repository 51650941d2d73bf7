"""The standard errors of a frontier integral, and of the difference between two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.serialization import Report
from torchmetrics_frontier.data.groups import Groups
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.data.sample_sets import SIDES, SampleSets
from torchmetrics_frontier.estimation.cells import design_effect
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import IntegralScore, jackknife
from torchmetrics_frontier.quantizers.counting import Tally
from torchmetrics_frontier.two_sample.evaluation import Evaluation
from torchmetrics_frontier.two_sample.pipeline import learn
from torchmetrics_frontier.two_sample.presets import Preset

#: The learner is fitted again with other seeds, until that has taken about so many values: once at least, and at most
#: so many times. A narrow row costs as much as one of this width.
_REFITTED_VALUES, _MOST_REFITS, _LEAST_WIDTH = 8_000_000, 4, 200
#: A row also moves the value through the fits that it is part of. If the share ρ of a linear score is signal, that
#: multiplies the variance by about 1 + 2(1 − ρ), and two dealings of ten folds disagree by (1 − ρ)/10. Other cells add
#: to that disagreement, though their effect is measured. So the factor stops where errors matched the spread best.
_PER_DISAGREEMENT, _MOST_THROUGH_FITS = 20.0, 1.4
#: Each of few groups has a larger part in the fits. With so many, that about doubles the variance.
_FEW_GROUPS = 10.0
#: Groups' influences are summed in so many units, which moves a standard error by 1%.
_NUM_UNITS = 4096


@dataclass(frozen=True)
class Influences:
    """How far each of this rank's rows moves the value. Their squares and `other_variance` add up to its variance.

    That other part is the fit's own, and is estimated with these `degrees` of freedom. If `groups` are plural, the
    influences within each are summed before they are squared.
    """

    by_side: dict[str, Floats]
    groups: Groups
    other_variance: float = 0.0
    degrees: float = math.inf

    @classmethod
    def of(cls, evaluation: Evaluation, preset: Preset, score: IntegralScore, world: World) -> Influences:
        """Every rank must call it."""
        if not evaluation.tally.counts:
            return cls({}, Groups(), math.nan)
        if evaluation.learned:
            return cls._of_learner([evaluation, *_refits(evaluation, preset, world)], score, world)
        tally, averaged = evaluation.tally, cls._of_rows(evaluation.tally, evaluation.sets)
        if len(tally.counts) == 1:
            return averaged
        # Runs also differ in how good their cells are, which no row's influence shows.
        by_run = [cls._of_rows(tally.only(run), evaluation.sets) for run in range(len(tally.counts))]
        observed = np.var([score([run]) for run in tally.counts], ddof=1)
        return replace(averaged, other_variance=max(0.0, float(observed - _explained(by_run, world))) / len(by_run))

    @classmethod
    def _of_rows(cls, tally: Tally, sets: SampleSets) -> Influences:
        """In fixed cells, averaged over the runs or levels.

        Averaging their variances instead would ignore the noise that averaging removes, and be twice too high in many
        dimensions.
        """
        by_run = [jackknife(Counts(*run)).influences for run in tally.counts]
        by_side = {
            side: tally.look_up(side, [run[index] for run in by_run]) * sets[side].shard.is_counted
            for index, side in enumerate(SIDES)
            if side in tally.local_cells
        }
        return cls(by_side, sets["real"].groups)

    @classmethod
    def _of_learner(cls, fits: Sequence[Evaluation], score: IntegralScore, world: World) -> Influences:
        """Of the first fit. The others show how much of its value is luck."""
        by_fit, sets = [cls._of_rows(fit.tally, fit.sets) for fit in fits], fits[0].sets
        scores = np.array([np.concatenate(list(fit.scores().values())) for fit in fits])
        scores = np.tanh(scores / 2) * np.concatenate([part.shard.is_counted for part in sets.values()])
        local = scores.var(0, ddof=1).sum(), np.square(scores).mean(0).sum()
        disagreement, total = np.sum(world.gather(lambda: local), 0)
        factor = min(_MOST_THROUGH_FITS, 1 + _PER_DISAGREEMENT * disagreement / max(total, 1e-12))
        factor *= 1 + _FEW_GROUPS / sets["real"].groups.effective_number
        observed = np.var([score(fit.tally.estimated) for fit in fits], ddof=1)
        # Cells that hold one side only give no row any influence, though another draw may put a row there.
        one_row = design_effect(fits[0].tally.counts[-1]) * sum(1 / part.size for part in sets.values()) / 3
        by_side = {side: math.sqrt(factor) * own for side, own in by_fit[0].by_side.items()}
        other_variance = max(one_row**2, float(observed - _explained(by_fit, world)))
        return cls(by_side, by_fit[0].groups, other_variance, len(fits) - 1)

    def independent(self, world: World) -> Floats:
        """This rank's part of the influences of independent rows or units. Every rank must call it."""
        if not self.groups.are_plural:
            return np.concatenate([np.empty(0), *self.by_side.values()])

        def own() -> Floats:
            sums = np.zeros(_NUM_UNITS)
            for side, rows in self.by_side.items():
                sums += np.bincount(self.groups.units(side, _NUM_UNITS), rows, _NUM_UNITS)
            return sums

        # The groups have been measured from their own mean.
        scale = math.sqrt(self.groups.effective_number / max(1.0, self.groups.effective_number - 1))
        totals: Floats = world.reduce(own, lambda by_rank: scale * np.sum(by_rank, 0))
        return totals[world.rank :: world.size]

    def stderr(self, world: World) -> float:
        """Every rank must call it."""
        squares = float(np.square(self.independent(world)).sum())
        return math.sqrt(sum(world.gather(lambda: squares)) + self.other_variance)

    def minus(self, other: Influences) -> Influences:
        """In one process. Noise that two models share cancels, and that of unrelated rows adds up.

        Groups meet by their names, and generated rows that are alone by their positions.
        """
        if not (self.by_side and other.by_side):
            return Influences({}, Groups(), math.nan)
        groups = min(self.groups, other.groups, key=lambda own: (not own.are_plural, own.effective_number))
        if groups.are_plural:
            by_side = {side: np.concatenate([self.by_side[side], -other.by_side[side]]) for side in SIDES}
            names = {side: np.concatenate([self.groups.names[side], other.groups.names[side]]) for side in SIDES}
            groups = replace(groups, names=names)
        else:
            by_side = {side: self.by_side[side] - other.by_side[side] for side in SIDES}
        return Influences(by_side, groups, self.other_variance + other.other_variance, self.degrees + other.degrees)

    def at(self, positions: Integers, length: int) -> Influences:
        """In one process, with the generated rows at these `positions`, so that the samples of one latent meet."""
        if not self.by_side:
            return self
        values, names = np.zeros(length), np.arange(length, dtype=np.uint64)
        values[positions], own = self.by_side["fake"], self.groups.names["fake"]
        distinct, sizes = np.unique(np.concatenate([*self.groups.names.values()]), return_counts=True)
        is_alone = sizes[np.searchsorted(distinct, own)] == 1
        names[positions[~is_alone]] = own[~is_alone]
        groups = replace(self.groups, names=self.groups.names | {"fake": names})
        return replace(self, by_side=self.by_side | {"fake": values}, groups=groups)


def _explained(fits: Sequence[Influences], world: World) -> float:
    """The variance between some fits' values that their influences account for."""
    local = float(np.var([fit.independent(world) for fit in fits], 0, ddof=1).sum())
    return sum(world.gather(lambda: local))


def _refits(evaluation: Evaluation, preset: Preset, world: World) -> list[Evaluation]:
    sets = evaluation.sets
    values = sum(rows.size for rows in sets.values()) * max(_LEAST_WIDTH, sets["real"].layout.width)
    count = min(_MOST_REFITS, max(1, _REFITTED_VALUES // values))
    seeds = np.random.SeedSequence(preset.seed).generate_state(count)
    return [learn(sets, replace(preset, seed=int(seed)), evaluation.classes, world) for seed in seeds]


@dataclass(frozen=True, eq=False)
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
    def of(cls, value: float, influences: Influences, world: World) -> Difference:
        """By Student's t, with Welch and Satterthwaite's degrees of freedom."""
        stderr = influences.stderr(world)
        if stderr == 0:
            return cls(value, stderr, float(value == 0))
        of_fits = influences.other_variance / stderr**2
        of_groups = (1 - of_fits) ** 2 / max(1.0, influences.groups.effective_number - 1)
        degrees = 1 / max(1e-12, of_fits**2 / influences.degrees + of_groups)
        return cls(value, stderr, float(2 * stdtr(degrees, -abs(value) / stderr)))

    def __str__(self) -> str:
        return f"{self.value:+.4f} ± {self.stderr:.4f} (standard error), p = {self.p_value:.2g}"
