"""Reads a report out of the counts, with a sentence on the kind of fault. Every rank must call what takes a `world`."""

import math
from collections import ChainMap
from collections.abc import Sequence

import numpy as np
import torch

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.estimation import permutation
from torchmetrics_frontier.estimation.cells import noise_floor
from torchmetrics_frontier.estimation.estimators import Counts, missing_mass
from torchmetrics_frontier.estimation.integral import IntegralScore, integral_terms
from torchmetrics_frontier.quantizers.counting import Tally
from torchmetrics_frontier.quantizers.learned import blur
from torchmetrics_frontier.two_sample.cells import DrawnCells, draw_cells
from torchmetrics_frontier.two_sample.classes import by_class
from torchmetrics_frontier.two_sample.evaluation import Evaluation, Score, Value
from torchmetrics_frontier.two_sample.presets import Preset
from torchmetrics_frontier.two_sample.report import Cell, Example, TwoSampleReport

_NUM_CELLS = 5
_NUM_EXAMPLES = 8
#: A fault is found if the test gives no more than this, or the sharp value is so many times what chance can give.
_LEVEL, _EVIDENCE = 0.01, 4.0
#: A faint fault shows at the third level of blur by less than the first, and by less than the second share of `sharp`.
_FAINT, _FAINT_SHARE = 0.1, 0.25
#: Modes are at fault if k-means cells see this share of the value. One kind prevails if it has this share of theirs.
_OF_MODES, _PREVAILING = 0.4, 0.6
NOTHING = "Nothing was found: these rows cannot tell the model from the data."
FAINT = (
    "The fault is faint but detectable: a little blur hides it. "
    "The usual suspects are compression, resizing and clamping, done to one side only."
)
UNITS = (
    "The fault lies in columns whose units are over a hundred times as small as others', so blur hides it. "
    "Read `sharp`, or put the columns on one scale."
)
DETAILS = "The modes are about right, but the samples within them are off."
MISSING = "Modes are missing: the model makes too little of some of the data."
INVENTED = "Modes are invented: the model makes too much of some samples, or ones unlike the data."
BOTH = "Modes are missing, and others are invented."


def describe(evaluation: Evaluation, preset: Preset, score: Score, world: World) -> TwoSampleReport:
    tally, cells = evaluation.tally, evaluation.cells or DrawnCells()
    if evaluation.learned:  # the value did not need them
        cells = draw_cells(evaluation.sets, preset, evaluation.classes, world)
    runs, coarse = cells.shown.counts, cells.coarse.counts
    first = runs[0] if runs else Counts(np.empty(0), np.empty(0))
    unseen = [
        float(np.mean([missing_mass(run.sides[side]) for run in runs])) if runs else math.nan for side in range(2)
    ]
    missing_cells, excess_cells = _worst_cells(cells.shown, evaluation.sets, world) if runs else ((), ())
    least_covered, least_realistic = _extreme_rows(evaluation, world) if runs else ((), ())
    # Cells that were fitted before may have seen one side only.
    p_value = _test(evaluation, cells, preset.seed, world) if preset.fitted is None else None
    sharp = score(tally.sharp().estimated)
    # Labels are never blurred, so all their levels are sharp.
    unblurred = (sharp,) * (len(blur.WEIGHTS) if preset.has_blur else 1)
    return TwoSampleReport(
        name=score.name,
        value=score(tally.estimated),
        sharp=sharp,
        by_blur=tuple(score([level]) for level in tally.counts) if tally.weights else unblurred,
        coarse=score(coarse),
        verdict=verdict(evaluation, cells.coarse, p_value, world) if preset.corrects_bias else "",
        p_value=p_value,
        spread=_spread([score([run]) for run in coarse]),
        num_real=evaluation.sets["real"].size,
        num_fake=evaluation.sets["fake"].size,
        num_distinct_fake=evaluation.sets["fake"].num_distinct,
        num_clusters=cells.quantizer.cells.num_cells if cells.quantizer else 0,
        num_runs=len(runs),
        unseen_real_mass=unseen[0],
        unseen_fake_mass=unseen[1],
        missing_cells=missing_cells,
        excess_cells=excess_cells,
        least_realistic=least_realistic,
        least_covered=least_covered,
        classes=by_class(evaluation, world),
        real_counts=tuple(map(int, first.real)),
        fake_counts=tuple(map(int, first.fake)),
        curve=score.curve(tally.estimated),
        coarse_curve=score.curve(coarse),
        quantizer=cells.quantizer,
    )


def _test(evaluation: Evaluation, cells: DrawnCells, seed: int, world: World) -> float:
    tests = [permutation.p_value(tally.counts[0], seed) for tally in cells.tested]
    of_cells = min(1.0, len(tests) * min(tests)) if tests else math.nan  # Bonferroni's rule
    return evaluation.learned.p_value(of_cells, seed, world) if evaluation.learned else of_cells


def _extreme_rows(evaluation: Evaluation, world: World) -> list[tuple[Example, ...]]:
    """The distinct real rows of the highest scores, and the fake ones of the lowest. Their keys break ties."""
    scores = evaluation.scores()

    def local_extremes(side: str, sign: int) -> dict[tuple[float, int], Example]:
        shard = evaluation.sets[side].shard
        values = sign * scores[side][shard.positions]
        chosen = np.argsort(values, kind="stable")[:_NUM_EXAMPLES]
        return {(values[i], int(shard.distinct[i])): Example(world.rank, int(shard.positions[i])) for i in chosen}

    by_rank = world.gather(lambda: (local_extremes("real", -1), local_extremes("fake", 1)))
    sides = (ChainMap(*side) for side in zip(*by_rank, strict=True))
    return [tuple(side[order] for order in sorted(side)[:_NUM_EXAMPLES]) for side in sides]


def _spread(values: list[Value]) -> float:
    if len(values) < 2:
        return math.nan
    points = [torch.stack(value[:2]).numpy() if isinstance(value, tuple) else np.array(value) for value in values]
    with np.errstate(invalid="ignore"):  # an exclusive frontier can be infinite
        return float(np.std(points, 0, ddof=1).max())


def _worst_cells(shown: Tally, sets: SampleSets, world: World) -> list[tuple[Cell, ...]]:
    real, fake = shown.counts[0]
    p, q = real / real.sum(), fake / fake.sum()
    terms = integral_terms(p, q)
    order = np.argsort(-terms, kind="stable")
    worst = {"real": order[(p > q)[order]][:_NUM_CELLS].tolist(), "fake": order[(p < q)[order]][:_NUM_CELLS].tolist()}

    def local_examples() -> dict[int, list[Example]]:
        examples = {}
        for side, cells in shown.local_cells.items():
            for index in worst[side]:
                positions = np.flatnonzero((cells[0] == index) & sets[side].shard.is_counted)
                examples[index] = [Example(world.rank, int(position)) for position in positions[:_NUM_EXAMPLES]]
        return examples

    by_rank = world.gather(local_examples)

    def cell(index: int) -> Cell:
        examples = tuple(example for local in by_rank for example in local.get(index, []))[:_NUM_EXAMPLES]
        return Cell(index, float(terms[index]), int(real[index]), int(fake[index]), examples)

    return [tuple(map(cell, indices)) for indices in worst.values()]


def verdict(evaluation: Evaluation, coarse: Tally, p_value: float | None, world: World) -> str:
    """It is empty if the rows could not be scored. Every rank must call it."""
    if not evaluation.tally.counts:
        return ""
    integral, sharp = IntegralScore("jackknife"), evaluation.tally.sharp().counts
    if not (p_value is not None and p_value <= _LEVEL) and integral(sharp) < _EVIDENCE * noise_floor(sharp[0]):
        return NOTHING
    by_blur = [integral([level]) for level in evaluation.tally.counts]
    if evaluation.learned and evaluation.tally.weights and _is_faint(by_blur):
        return UNITS if evaluation.learned.is_in_small_columns(world) else FAINT
    if evaluation.learned and integral(coarse.counts) < _OF_MODES * integral(evaluation.tally.estimated):
        return DETAILS
    missing = integral.missing_share(coarse.counts)
    return MISSING if missing > _PREVAILING else INVENTED if missing < 1 - _PREVAILING else BOTH


def _is_faint(by_blur: Sequence[float]) -> bool:
    return by_blur[2] < min(_FAINT, _FAINT_SHARE * by_blur[-1])
