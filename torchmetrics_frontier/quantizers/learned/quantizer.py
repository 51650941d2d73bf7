"""k-means cells, refined by bins of a learned score."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.data.shards import Shard
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally, count
from torchmetrics_frontier.quantizers.kmeans import KMeans
from torchmetrics_frontier.quantizers.learned import permutation
from torchmetrics_frontier.quantizers.learned.ceiling import Ceiling
from torchmetrics_frontier.quantizers.learned.columns import Standardized
from torchmetrics_frontier.quantizers.learned.correlations import Correlations
from torchmetrics_frontier.quantizers.learned.frequent import MIN_REPEATS, FrequentRows, are_frequent
from torchmetrics_frontier.quantizers.learned.moments import CovarianceDifference, Discriminants, MeanDifferences
from torchmetrics_frontier.quantizers.learned.neighbours import NeighbourVote
from torchmetrics_frontier.quantizers.learned.network import NetworkLearner
from torchmetrics_frontier.quantizers.learned.scorer import Scorer
from torchmetrics_frontier.quantizers.learned.task import Learner, Task
from torchmetrics_frontier.quantizers.learned.twins import later_twins
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.refinement import Refinement
from torchmetrics_frontier.quantizers.sampling import Sample, select

Mask = NDArray[np.bool_]
#: The fit takes at most so many distinct rows, and up to three times as many if one side is much the smaller.
_MAX_ROWS, _MAX_IMBALANCE = 20_000, 3
#: Of wide rows it takes fewer, to stay within so many values, but never fewer than so many.
_MAX_VALUES, _ROWS_AT_ANY_WIDTH = 25_000_000, 4096
#: If rows are left over, so many more show how those differ from the ones that were fitted on.
_NUM_UNSEEN = 1024
#: With fewer distinct rows, of which half may be twins, there are not even two cells to learn in.
_MIN_ROWS = 80


@dataclass(frozen=True)
class LearnedRefinement(Refinement):
    """The test is on the sample that the fit saw.

    It leaves out twins, and frequent rows: the chance in how their copies are dealt would drown all other rows.
    """

    local_scores: dict[str, Floats]
    ceiling: Ceiling
    scorer: Scorer
    tested: Sample
    is_left_out: Mask
    seed: int

    def scores(self) -> dict[str, Floats]:
        return self.local_scores

    def limit(self, coarse: Floats, highest: Floats) -> Floats:
        return self.ceiling(coarse, highest)

    def noise_of_limit(self) -> tuple[float, float]:
        return self.ceiling.noise()

    def p_value(self, of_cells: float, world: World) -> float:
        counts = self.tested.counts * ~self.is_left_out
        of_views = replace(self.tested, world=world).on_one_rank(
            lambda rows: permutation.p_value(self.scorer.geometry(rows), counts, self.seed)
        )
        # With conditions, only the cells show how often each occurs.
        covers_all = self.tested.is_complete and not (self.is_left_out.any() or self.scorer.geometry.dependence)
        return of_views if covers_all else min(1.0, 2 * of_views, 2 * of_cells)  # Bonferroni's rule


@dataclass(frozen=True)
class Learned(KMeans):
    """Stacks the experts that its `learners` fit."""

    learners: tuple[Learner, ...]

    @property
    def takes_paired_sides(self) -> bool:
        return True

    def refine(self, sample: Sample, plan: Plan, coarse: Tally) -> Refinement:
        sets, world = sample.sets, sample.world
        sizes = np.array([rows.size for rows in sets.values()])
        most = min(_MAX_ROWS, max(_ROWS_AT_ANY_WIDTH, _MAX_VALUES // sets["real"].layout.width))
        most = int(most * min(_MAX_IMBALANCE, sizes.mean() / sizes.min()))
        sample = select(sets, most + _NUM_UNSEEN, plan.num_cells, plan.seed, world)
        seen = sample if sample.is_complete else sample.first(len(sample.keys) - _NUM_UNSEEN)
        if len(seen.keys) < _MIN_ROWS or not seen.counts.any(1).all():
            return Refinement(coarse)
        is_frequent = are_frequent(seen.counts, sizes, plan.num_cells)

        scorer, ceiling, is_twin = sample.on_one_rank(lambda rows: self._fit(rows, seen, is_frequent, plan))
        frequent = FrequentRows.of(seen.keys[is_frequent], seen.counts[:, is_frequent], sizes)

        def place(shard: Shard) -> tuple[Floats, Integers]:
            scores = scorer(shard)
            scores, cells = frequent.placed(shard.keys, scores, scorer.bins(scores))
            if is_twin.any():  # any row that the fit has not seen may then be the twin of one that it has
                cells = np.where(np.isin(shard.keys, seen.keys[~is_twin]), cells, UNCOUNTED)
            return scores, cells[None]

        placed = world.run(lambda: {name: place(rows.shard) for name, rows in sets.items() if rows.shard.rows})
        tally = count({name: cells for name, (_, cells) in placed.items()}, sets, world)
        local_scores = {name: scores for name, (scores, _) in placed.items()}
        return LearnedRefinement(tally, local_scores, ceiling, scorer, seen, is_frequent | is_twin, plan.seed)

    def _fit(self, rows: Tensor, seen: Sample, is_frequent: Mask, plan: Plan) -> tuple[Scorer, Ceiling, Mask]:
        rows, unseen = rows.tensor_split([len(seen.keys)])
        weights = seen.set_weights * np.where(is_frequent, MIN_REPEATS / seen.set_weights.sum(0), 1)
        standardized = Standardized.of(rows, seen.sets["real"].layout.sample_width)
        task = Task.of(standardized, seen.sets, weights, plan.generator(2))
        is_twin = later_twins(task.views.leading, task.signs > 0) & ~is_frequent
        if not weights[:, ~is_twin].any(1).all():  # a handful of rows on one side may all be the later twins
            is_twin[:] = False
        if is_twin.any():
            standardized = standardized.only(torch.from_numpy(~is_twin))
            task = Task.of(standardized, seen.sets, weights[:, ~is_twin], plan.generator(2))
        return Scorer.fit(task, seen.keys[~is_twin], self.learners, unseen), Ceiling.fit(task), is_twin


#: Its steps take a fifth of the time of the whole fit. Five times as many found under 5% more on real data.
_SMALL_NETWORK = NetworkLearner(hidden=64, max_steps=150, sees_columns=False)
DEFAULT = Learned((MeanDifferences.fit, Discriminants.fit, CovarianceDifference.fit, Correlations.fit, _SMALL_NETWORK))
CLASSIFIER = Learned((NetworkLearner(hidden=128, max_steps=600, sees_columns=True),))
KNN = Learned((NeighbourVote.fit,))
