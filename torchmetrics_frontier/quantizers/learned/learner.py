"""Learns ln p/q at each level of blur from sums that add over ranks, and bins every row by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.groups import FEW_COMPANIONS
from torchmetrics_frontier.data.hashing import Keys, find, priorities, scramble
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.quantizers.counting import UNCOUNTED
from torchmetrics_frontier.quantizers.learned import blur, permutation
from torchmetrics_frontier.quantizers.learned.bins import codes_of
from torchmetrics_frontier.quantizers.learned.columns import lies_in_small_columns
from torchmetrics_frontier.quantizers.learned.folds import Balance, Folds, folds_of
from torchmetrics_frontier.quantizers.learned.model import Classifier, Model
from torchmetrics_frontier.quantizers.learned.passes import Opinions, Passes
from torchmetrics_frontier.quantizers.learned.repeats import are_repeated, with_copies_merged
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


class Learned(NamedTuple):
    """What was learned of this rank's rows, by side.

    Attributes:
        codes: At each level, the bin of each row's score and its cell among a few that were drawn without a look at
            the sides. It is `UNCOUNTED` where a level leaves the row out.
        scores: Its estimate of ln p/q without blur.
        sample: The rows that the `models` were fitted on: one on all of them, or each of two on the other's half.
    """

    codes: dict[str, Integers]
    scores: dict[str, Floats]
    num_levels: int
    models: list[Model]
    sample: Sample

    def is_in_small_columns(self, world: World) -> bool:
        """Whether the sides differ most in columns far narrower than the widest. Every rank must call it."""
        geometry, counts = self.models[0].geometry, self.sample.counts

        def judge(rows: Tensor) -> bool:
            codes = geometry.coding(geometry.scaling(rows[:, : len(geometry.axes)].contiguous()))
            deviations = geometry.scaling.deviations * (geometry.scaling.factors > 0)
            return lies_in_small_columns(codes, counts, deviations[:: geometry.coding.stride])

        return self.sample.reached_by(world).on_one_rank(judge)

    def p_value(self, of_cells: float, seed: int, world: World) -> float:
        """Of P = Q, given that of some cells that hold all rows. Every rank must call it.

        It leaves out repeated rows: the chance in how their copies are dealt would drown all other rows.
        """
        sample = self.sample.reached_by(world)
        groups, is_tested = sample.sets["real"].groups, ~np.isin(sample.keys, sample.sets["real"].groups.frequent)
        if not (counts := sample.counts * is_tested).any(1).all():
            return of_cells
        names = sample.names() if groups.are_dependent else None
        if names is None:  # the few real rows that occur twice are tested once
            counts[0] = counts[0].clip(max=1) if groups.are_plural else counts[0]
        halves = _halves(names, seed) if names is not None and groups.are_varied else np.zeros(len(is_tested), np.int64)
        of_views = sample.on_one_rank(lambda rows: permutation.p_value(self.models, rows, halves, counts, names, seed))
        has_counts = not self.models[0].dependence and (names is None or permutation.are_pairs(counts, names))
        # With conditions or larger groups, only the cells show how often each kind of row occurs.
        covers_all = sample.is_complete and is_tested.all() and has_counts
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
        """Score all rows of the sample's sets, each by experts that have seen no row of its group."""
        sets, world, levels = sample.sets, sample.world, range(len(blur.DEVIATIONS))[0 if has_blur else -1 :]
        groups = sets["real"].groups

        # The views are fitted on the sample, with both sides pooled.
        models = self._models(sample, blur.radius_of(sets["real"], plan.seed, world), plan)
        folds = world.run(lambda: _deal(sample, models[0], levels, plan.seed))
        rows = Rows([batch for part in sets.values() for batch in part.shard.rows.batches], sets["real"].layout)
        draws = blur.draws_of_noise(max(model.geometry.axes.shape[1] for model in models), plan.seed, world.device)

        def opinions(model: Model) -> tuple[Opinions, Opinions, float]:
            # Each rank sums the views of its clean rows by side and fold. The totals give the experts for all levels.
            passes, most = world.run(lambda: Passes(rows, folds, model)), groups.rows_per_group
            totals = world.sum(passes.sums)
            repeats = min(most, max(1.0, passes.design_effect(world))) if most > 1 + FEW_COMPANIONS else 1.0
            # Each rank asks the experts about its own rows.
            balances = [
                Balance.of((folds.sizes - [0, left_out]).clip(min=1), repeats) for left_out in (0, groups.num_surplus)
            ]
            return *world.run(lambda: passes.ask(model.scorers(totals, *balances), levels, draws)), repeats

        of_everyone, of_windows, repeats = zip(*map(opinions, models), strict=True)
        sharp, windows = world.run(lambda: (_by_half(of_everyone), _by_half(of_windows)))

        # A logistic regression joins the opinions, again from sums, and its scores are binned.
        scale = Scale.fit(windows.scores, folds.windows, world)
        inputs = world.run(lambda: scale(windows.scores, folds.windows))
        slopes = fit_slopes(inputs, folds.windows, Balance.of(folds.sizes * folds.shares, max(repeats)), world)

        def read_back() -> tuple[dict[str, Integers], dict[str, Floats]]:
            scores = (scale(sharp.scores[None], folds.everyone, slice(-1, None))[0] @ slopes[-1])[..., 0]
            by_window = codes_of((inputs @ slopes)[..., 0], windows.cells)
            codes = folds.by_level(by_window, codes_of(scores, sharp.cells), UNCOUNTED)
            return _by_side(folds.as_fed(codes), sets), _by_side(folds.as_fed(scores.flatten()).astype(float), sets)

        return Learned(*world.run(read_back), len(levels), models, sample)

    def _models(self, sample: Sample, radius: float, plan: Plan) -> list[Model]:
        """Views fit a group of alike rows better than rows that are alone, which could give their side away.

        So with such groups, the even folds get a model that has seen only the odd ones, and the other way round.
        """
        groups = sample.sets["real"].groups
        sample = with_copies_merged(sample) if groups.num_surplus else sample
        names = sample.names() if groups.are_varied or self.classifier else sample.keys

        def fit(is_seen: Mask) -> Model:
            part = sample if is_seen.all() else sample.only(is_seen)
            return part.on_one_rank(lambda rows: Model.fit(rows, part, names[is_seen], radius, self.classifier, plan))

        if not groups.are_varied:
            return [fit(np.ones(len(names), np.bool_))]
        halves = _halves(names, plan.seed)
        masks = [(halves != half) | are_repeated(sample) | (halves == half).all() for half in (0, 1)]
        # Equally many rows give both the same experts.
        return [fit(mask & (mask.cumsum() <= min(map(np.sum, masks)))) for mask in masks]


def _halves(names: Keys, seed: int) -> Integers:
    return folds_of(priorities(names, seed)) % 2


def _by_half(by_model: Sequence[Opinions]) -> Opinions:
    """The first model's for the even folds, and the last one's for the odd."""
    if len(by_model) == 1:
        return by_model[0]
    width = max(part.scores.shape[-1] for part in by_model)
    scores, odd = (pad(part.scores, (0, width - part.scores.shape[-1])) for part in by_model)
    scores[..., 1::2, :, :] = odd[..., 1::2, :, :]
    cells = by_model[0].cells.clone()
    cells[..., 1::2, :] = by_model[1].cells[..., 1::2, :]
    return Opinions(scores, cells)


def _by_side(values: NDArray[Any], sets: SampleSets) -> dict[str, NDArray[Any]]:
    """A side of which this rank has no rows is absent."""
    parts = zip(sets, np.split(values, [len(sets["real"].shard.rows)], -1), strict=True)
    return {side: part for side, part in parts if part.size}


def _deal(sample: Sample, model: Model, levels: Sequence[int], seed: int) -> Folds:
    """A group shares its fold. Only copies within one share their noise too."""
    groups, shards = sample.sets["real"].groups, [rows.shard for rows in sample.sets.values()]
    keys, names = np.concatenate([shard.keys for shard in shards]), np.concatenate([*groups.names.values()])
    folds = folds_of(priorities(names, seed))
    tickets = priorities(np.where(names == keys, keys, keys ^ scramble(names)), seed)
    sides = np.repeat([0, 1], [len(shard.keys) for shard in shards])
    is_seen = sample.is_complete or find(np.sort(sample.keys), keys) < len(sample.keys)
    kinds = folds % 2 == 1 if groups.are_varied else np.broadcast_to(is_seen, keys.shape)
    is_counted = np.concatenate([shard.is_counted for shard in shards])
    is_surplus = np.concatenate([*groups.is_surplus.values()])
    sizes = np.array([rows.size for rows in sample.sets.values()], np.float64)
    least = max(_ROWS_PER_LEVEL, _ROWS_PER_CLASS * model.dependence.kind.num_groups if model.dependence else 0)
    return Folds.deal(folds, tickets, sides, is_counted, is_surplus, kinds, sizes, least, levels, sample.world.device)
