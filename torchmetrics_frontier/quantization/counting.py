"""Every rank puts its rows into the cells, and the counts are summed."""

from dataclasses import dataclass, field

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.quantization.protocol import Cells


@dataclass(frozen=True)
class Tally:
    """The counts of each run by set, without the cells that no row fell into.

    `local_cells` index them for this rank's rows, in shape (runs, rows). A set that has no rows here is absent.
    """

    runs: list[dict[str, Integers]] = field(default_factory=list)
    local_cells: dict[str, Integers] = field(default_factory=dict)


def count(cells: Cells, points: SampleSets, world: World) -> Tally:
    """Every rank must call it."""
    shards = {name: rows.counted for name, rows in points.items() if rows.counted.rows}
    local = world.run(lambda: {name: cells.predict(shard.rows, shard.keys) for name, shard in shards.items()})
    totals = world.reduce(lambda: {name: _counts(runs) for name, runs in local.items()}, _add)
    occupied = sum(totals.values(), np.zeros(1, np.int64)) > 0
    runs = [{name: totals[name][run, mask] for name in points} for run, mask in enumerate(occupied)]
    renumbered = occupied.cumsum(1) - 1
    return Tally(runs, {name: np.take_along_axis(renumbered, index, 1) for name, index in local.items()})


def _counts(runs: Integers) -> Integers:
    return np.stack([np.bincount(run, minlength=runs.max() + 1) for run in runs])


def _add(by_rank: list[dict[str, Integers]]) -> dict[str, Integers]:
    parts = [part for counts in by_rank for part in counts.items()]
    width = max(counts.shape[1] for _, counts in parts)
    totals = {name: np.zeros((len(counts), width), np.int64) for name, counts in parts}
    for name, counts in parts:
        totals[name][:, : counts.shape[1]] += counts
    return totals
