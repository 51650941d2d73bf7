"""The frontier integral's standard error. Every rank must call it."""

import math

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.comparison.evaluation import SIDES, Evaluation, as_runs
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.estimation.integral import IntegralScore, jackknife
from torchmetrics_frontier.quantization.counting import Tally


def standard_error(value: float, evaluation: Evaluation, score: IntegralScore, world: World) -> float:
    """That of whichever part gives the value: the best cells, or for a far model the coarse cells or the limit."""
    if not evaluation.runs:
        return math.nan
    if value == score(evaluation.runs):
        return _jackknife_error(evaluation.best, evaluation.sets, world)
    error = _jackknife_error(evaluation.coarse, evaluation.sets, world)
    return error if value == score(as_runs(evaluation.coarse)) else evaluation.refinement.stderr_of_limit(error)


def _jackknife_error(tally: Tally, sets: SampleSets, world: World) -> float:
    """Of the mean over runs.

    Each row's influence is averaged over the runs before it is squared. Averaging the runs' variances instead would
    ignore the noise that averaging removes, and be twice too high in many dimensions.
    """
    influences = [dict(zip(SIDES, jackknife(run).influences, strict=True)) for run in as_runs(tally)]

    def local_variance() -> float:
        by_side = {side: tally.look_up(side, [run[side] for run in influences]) for side in tally.local_cells}
        return float(sum(np.square(rows[sets[side].shard.is_counted]).sum() for side, rows in by_side.items()))

    return math.sqrt(sum(world.gather(local_variance)))
