"""Learns ln p/q at each level of blur from sums that add over ranks, and bins every row by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import Keys, priorities
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.quantizers.counting import UNCOUNTED
from torchmetrics_frontier.quantizers.learned import blur, permutation
from torchmetrics_frontier.quantizers.learned.bins import codes_of
from torchmetrics_frontier.quantizers.learned.columns import lies_in_small_columns
from torchmetrics_frontier.quantizers.learned.folds import Balance, Folds
from torchmetrics_frontier.quantizers.learned.model import Classifier, Model
from torchmetrics_frontier.quantizers.learned.passes import Opinions, Passes
from torchmetrics_frontier.quantizers.learned.repeats import are_frequent, mean_repeats, with_copies_apart
from torchmetrics_frontier.quantizers.learned.stacking import Scale, fit_slopes
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample, select

Mask = NDArray[np.bool_]
#: The model is fitted on at most so many distinct rows, and up to three times as many if one side is much smaller.
_MAX_ROWS, _MAX_IMBALANCE = 20_000, 3
#: Of wide rows it takes fewer, to stay within so many values, but never fewer than so many.
_MAX_VALUES, _ROWS_AT_ANY_WIDTH = 25_000_000, 4096
#: A blurred level scores at least so many rows a side, and so many for each class, which gets a value of its own.
_ROWS_PER_LEVEL, _ROWS_PER_CLASS = 5000, 50
#: The blind cells are those of the second scale if the smaller side has so many rows, and else those of the first.
_ROWS_FOR_SECOND_SCALE = 1000


class Learned(NamedTuple):
    """What was learned of this rank's rows, by side.

    Attributes:
        codes: At each level, the bin of each row's score and its cell among a few that were drawn without a look at
            the sides. It is `UNCOUNTED` where a level leaves the row out.
        scores: Its estimate of ln p/q without blur.
        sample: The rows that the `model` was fitted on, and which of them are frequent.
        repeats: How often the others occur on average.
    """

    codes: dict[str, Integers]
    scores: dict[str, Floats]
    model: Model
    sample: Sample
    is_frequent: Mask
    repeats: float

    def is_in_small_columns(self, world: World) -> bool:
        """Whether the sides differ most in columns far narrower than the widest. Every rank must call it."""
        geometry, counts = self.model.geometry, self.sample.counts

        def judge(rows: Tensor) -> bool:
            codes = geometry.coding(geometry.scaling(rows[:, : len(geometry.axes)].contiguous()))
            deviations = geometry.scaling.deviations * (geometry.scaling.factors > 0)
            return lies_in_small_columns(codes, counts, deviations[:: geometry.coding.stride])

        return self.sample.reached_by(world).on_one_rank(judge)

    def p_value(self, of_cells: float, seed: int, world: World) -> float:
        """Of P = Q, given that of some cells that hold all rows. Every rank must call it.

        It leaves out twins, and frequent rows: the chance in how their copies are dealt would drown all other rows.
        """
        model, is_tested = self.model, ~(self.is_frequent | self.model.is_twin)
        if not self.sample.counts[:, is_tested].any(1).all():
            return of_cells

        def test(rows: Tensor) -> float:
            views = model.views(model.geometry.read(rows[None]))
            return permutation.p_value(model.geometry, views, self.sample.counts * is_tested, seed)

        of_views = self.sample.reached_by(world).on_one_rank(test)
        # With conditions, only the cells show how often each occurs.
        covers_all = self.sample.is_complete and is_tested.all() and not model.dependence
        return of_views if covers_all else min(1.0, 2 * of_views, 2 * of_cells)  # Bonferroni's rule


@dataclass(frozen=True)
class Learner:
    """Without a `classifier`, it uses the experts in closed form. Every rank must call its methods."""

    classifier: Classifier | None = None

    def select(self, sets: SampleSets, plan: Plan, world: World) -> Sample:
        sizes = np.array([rows.size for rows in sets.values()])
        most = min(_MAX_ROWS, max(_ROWS_AT_ANY_WIDTH, _MAX_VALUES // sets["real"].layout.width))
        most = int(most * min(_MAX_IMBALANCE, sizes.mean() / sizes.min()))
        return select(sets, most, plan.num_cells, plan.seed, world)

    def learn(self, sample: Sample, plan: Plan, has_blur: bool) -> Learned:
        """Score all rows of the sample's sets, each by a fit that has seen neither it nor a copy of it."""
        sets, world, levels = sample.sets, sample.world, range(len(blur.DEVIATIONS))[0 if has_blur else -1 :]

        # The views are fitted on the sample, with both sides pooled.
        radius, is_frequent = blur.radius_of(sets["real"], plan.seed, world), are_frequent(sample, plan.num_cells)
        model = sample.on_one_rank(lambda rows: Model.fit(rows, sample, is_frequent, radius, self.classifier, plan))

        # Each rank sums the views of its clean rows by side and fold. The totals give the experts for all levels.
        keys, repeats = with_copies_apart(sample, is_frequent), mean_repeats(sample, is_frequent)
        rows = Rows([batch for part in sets.values() for batch in part.shard.rows.batches], sets["real"].layout)
        passes = world.run(lambda: Passes(rows, _deal(keys, sample, model, levels, plan.seed), model))
        folds, totals = passes.folds, world.sum(passes.sums)

        # Each rank asks the experts about its own rows. The noise changes its sign from one level to the next, so
        # that most of its effect on the value cancels.
        def ask() -> tuple[Opinions, Opinions]:
            scorers = model.scorers(totals, Balance.of(folds.sizes, repeats))
            draws = blur.draws_of_noise(model.geometry.axes.shape[1], plan.seed, world.device)
            sharp = passes.sharp(scorers)
            by_level = [
                passes.blurred(scorers, folds.windows.at(level), draws, (-1) ** level * blur.DEVIATIONS[level])
                for level in levels[:-1]
            ]
            by_level.append(Opinions(*(embedding(folds.windows.places[-1], part.flatten(0, 1)) for part in sharp)))
            return sharp, Opinions(*map(torch.stack, zip(*by_level, strict=True)))

        sharp, windows = world.run(ask)

        # A logistic regression joins the opinions, again from sums, and its scores are binned.
        scale = Scale.fit(windows.scores, folds.windows, world)
        inputs = world.run(lambda: scale(windows.scores, folds.windows))
        slopes = fit_slopes(inputs, folds.windows, Balance.of(folds.sizes * folds.shares, repeats), world)

        def read_back() -> tuple[dict[str, Integers], dict[str, Floats]]:
            scores = (scale(sharp.scores[None], folds.everyone, slice(-1, None))[0] @ slopes[-1])[..., 0]
            blind = min(int(folds.sizes.min() >= _ROWS_FOR_SECOND_SCALE), sharp.cells.shape[2] - 1)
            of_windows = codes_of((inputs @ slopes)[..., 0], windows.cells[..., blind])
            codes = folds.by_level(of_windows, codes_of(scores, sharp.cells[..., blind]), UNCOUNTED)
            return _by_side(folds.as_fed(codes), sets), _by_side(folds.as_fed(scores.flatten()).astype(float), sets)

        return Learned(*world.run(read_back), model, sample, is_frequent, repeats)


def _by_side(values: NDArray[Any], sets: SampleSets) -> dict[str, NDArray[Any]]:
    """A side of which this rank has no rows is absent."""
    parts = zip(sets, np.split(values, [len(sets["real"].shard.rows)], -1), strict=True)
    return {side: part for side, part in parts if part.size}


def _deal(keys: Keys, sample: Sample, model: Model, levels: Sequence[int], seed: int) -> Folds:
    sets, world, shards = sample.sets, sample.world, [rows.shard for rows in sample.sets.values()]
    tickets = priorities(keys, seed)
    sides = np.repeat([0, 1], [len(shard.keys) for shard in shards])
    is_seen = sample.is_complete | (tickets <= priorities(sample.keys[-1:], seed))
    is_counted = np.concatenate([shard.is_counted for shard in shards])
    sizes = np.array([rows.size for rows in sets.values()], np.float64)
    if model.is_twin.any():  # any row outside the sample may then be the twin of one in it
        is_counted &= np.isin(np.concatenate([shard.keys for shard in shards]), sample.keys[~model.is_twin])
        sizes = sample.counts[:, ~model.is_twin].sum(1, np.float64)
    least = max(_ROWS_PER_LEVEL, _ROWS_PER_CLASS * model.dependence.kind.num_groups if model.dependence else 0)
    return Folds.deal(tickets, sides, is_counted, is_seen, sizes, least, levels, world.device)
