"""From the rows on all ranks to the counts of all runs. One process takes the same path, with a world of one."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.permutation import too_alike
from torchmetrics_frontier.quantization.categories import Categories
from torchmetrics_frontier.quantization.census import Census
from torchmetrics_frontier.quantization.clusterers import UserQuantizer
from torchmetrics_frontier.quantization.projection import Projection
from torchmetrics_frontier.quantization.protocol import FittedQuantizer, Plan
from torchmetrics_frontier.quantization.recipe import Recipe
from torchmetrics_frontier.quantization.sampling import Sample, select
from torchmetrics_frontier.quantization.score_bins import Bins
from torchmetrics_frontier.rows import LABELS, Integers, Rows

_PAIRED = (
    "The real and fake counts are more alike than independent samples can be, so the divergence reads too low. "
    "If the fakes are made from the real rows, feed `x[::2]` as real and the outputs of `x[1::2]` as fake."
)


@dataclass(frozen=True)
class Quantized:
    """The outcome of `quantize`. Without `runs` the rows could not be scored, and `notes` says why.

    `runs` leave out the cells that no row fell into. `local_cells` index them for this rank's rows of
    each side, in shape (runs, rows).
    """

    notes: list[str]
    num_real: int = 0
    num_fake: int = 0
    num_distinct_fake: int = 0
    runs: list[Counts] = field(default_factory=list)
    quantizer: FittedQuantizer | None = None
    is_testable: bool = False
    local_cells: list[Integers] = field(default_factory=list)


def quantize(real: Rows, fake: Rows, recipe: Recipe, world: World) -> Quantized:
    """Fit cells on a sample of all ranks' rows, and count all rows in them. Every rank must call it."""
    census = Census(real, fake, world)
    outcome = Quantized(census.notes, census.num_real, census.num_fake, census.num_distinct_fake)

    @cache
    def points(projection: Projection | None) -> list[Rows]:
        return [shard.rows if projection is None else projection(shard.rows) for shard in census.shards]

    fitted = census.fault or _fit(census, recipe, points, world)
    if isinstance(fitted, str):
        return replace(outcome, notes=[f"The value is NaN: {fitted}.", *census.notes])

    @cache
    def cells() -> list[Integers | None]:
        sides = zip(points(fitted.projection), census.shards, strict=True)
        return [fitted.cells.predict(rows, shard.keys) if rows else None for rows, shard in sides]

    totals = world.reduce(lambda: [_count(side) for side in cells()], _add)
    occupied = totals.sum(0) > 0
    runs = [Counts(*totals[:, run, mask].astype(np.float64)) for run, mask in enumerate(occupied)]
    renumbered = occupied.cumsum(1) - 1
    # The test needs cells that are blind to the sides. Bins are not, and reused cells may have seen one side.
    is_testable = fitted is not recipe.quantizer and not isinstance(fitted.cells, Bins)
    is_paired = not census.sides_are_identical and too_alike(runs[0], recipe.seed)
    return replace(
        outcome,
        notes=census.notes + [_PAIRED] * is_paired,
        runs=runs,
        quantizer=fitted,
        is_testable=is_testable,
        local_cells=[
            renumbered[:, :0] if side is None else np.take_along_axis(renumbered, side, 1) for side in cells()
        ],
    )


def _fit(
    census: Census, recipe: Recipe, points: Callable[[Projection | None], list[Rows]], world: World
) -> FittedQuantizer | str:
    """The fitted quantizer, or why there is none."""
    quantizer, layout = recipe.quantizer, str(census.layout)
    if isinstance(quantizer, FittedQuantizer):
        if quantizer.layout != layout:
            raise ValueError(f"`quantizer` was fitted on {quantizer.layout}, got {layout}.")
        return quantizer
    is_users = isinstance(quantizer, UserQuantizer)
    if is_users and layout == LABELS:
        raise ValueError("Integers of shape (n,) are category labels, which take no `quantizer`. Pass floats instead.")

    plan = recipe.plan(min(census.num_real, census.num_fake))
    quantizer = None if layout == LABELS else quantizer
    size = sys.maxsize if quantizer is None else max(plan.num_cells, quantizer.sample_size(plan.num_cells))
    selection = select(census, size, plan.num_cells, plan.seed, world)
    num_distinct, total = len(selection.keys), census.num_real + census.num_fake
    is_discrete = quantizer is None or (not is_users and selection.is_complete and num_distinct <= plan.num_cells)
    num_cells = num_distinct if is_discrete else plan.num_cells
    if layout != LABELS and not is_users and 2 * num_cells > total:
        # Most rows would be alone in their cell, and any two samples would look disjoint.
        asked = num_distinct if quantizer is None else plan.num_cells
        return f"{census.num_real} real and {census.num_fake} fake rows are too few for {asked} clusters"
    if quantizer is None or is_discrete:
        return FittedQuantizer(layout, None, Categories(np.sort(selection.keys)))

    projection = None
    if not is_users:
        projection = selection.fit(
            lambda sample: _fit_projection(sample, recipe, plan),
            census.shards,
            lambda: points(None),
            world,
            limit=recipe.projector.sample_size,
        )
        plan = replace(plan, dtype=projection.dtype)
    cells = selection.fit(lambda sample: quantizer.fit(sample, plan), census.shards, lambda: points(projection), world)
    return FittedQuantizer(layout, projection, cells)


def _fit_projection(sample: Sample, recipe: Recipe, plan: Plan) -> Projection:
    return recipe.projector.fit(sample, plan.generator(0)).with_precision_for(sample.points, plan.num_cells)


def _count(cells: Integers | None) -> list[Integers]:
    return [] if cells is None else [np.bincount(run) for run in cells]


def _add(by_rank: list[list[list[Integers]]]) -> Integers:
    """The totals in shape (side, run, cell)."""
    parts = [(s, r, counts) for sides in by_rank for s, runs in enumerate(sides) for r, counts in enumerate(runs)]
    totals = np.zeros((2, 1 + max(r for _, r, _ in parts), max(len(counts) for *_, counts in parts)), np.int64)
    for side, run, counts in parts:
        totals[side, run, : len(counts)] += counts
    return totals
