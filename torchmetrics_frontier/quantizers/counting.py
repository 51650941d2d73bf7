"""Every rank puts its rows into the cells, and the counts are summed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.estimation.cells import joining_singles
from torchmetrics_frontier.estimation.estimators import Counts, Levels, Run

#: In place of a cell, for a row that is left out.
UNCOUNTED = -1


class Cells(Protocol):
    """The fitted cells of all runs."""

    @property
    def num_cells(self) -> int: ...

    def predict(self, points: Rows, keys: Keys) -> Integers:
        """Non-negative cell indices of shape (runs, rows)."""


@dataclass(frozen=True)
class Tally:
    """The counts of each run by set, without the cells that no row fell into.

    `local_cells` index them for this rank's rows, in shape (runs, rows). A set that has no rows here is absent.
    With `weights`, the runs are levels of blur. Without, they are independent, and weigh the same.
    """

    runs: list[dict[str, Integers]] = field(default_factory=list)
    local_cells: dict[str, Integers] = field(default_factory=dict)
    weights: tuple[float, ...] = ()

    @property
    def counts(self) -> list[Counts]:
        return [Counts(run["real"].astype(np.float64), run["fake"].astype(np.float64)) for run in self.runs]

    @property
    def estimated(self) -> Sequence[Run]:
        """What a score takes."""
        return [Levels(self.counts, self.weights)] if self.weights else self.counts

    def sharp(self) -> "Tally":
        """Without the blurred levels."""
        return (
            Tally(self.runs[-1:], {name: cells[-1:] for name, cells in self.local_cells.items()})
            if self.weights
            else self
        )

    def look_up(self, name: str, by_run: Sequence[Floats]) -> Floats:
        """For this rank's rows of a set, the mean over runs of their cells' values. It is 0 for an uncounted row."""
        runs = zip(by_run, self.local_cells[name], strict=True)
        return np.asarray(
            np.average([np.append(values, 0.0)[cells] for values, cells in runs], 0, self.weights or None)
        )

    def with_single_rows_joined(self) -> "Tally":
        runs, local_cells = [], {name: cells.copy() for name, cells in self.local_cells.items()}
        for run, counts in enumerate(self.runs):
            index = joining_singles(np.sum(list(counts.values()), 0))
            runs.append({name: np.bincount(index, part).astype(np.int64) for name, part in counts.items()})
            for cells in local_cells.values():
                cells[run] = np.append(index, UNCOUNTED)[cells[run]]
        return Tally(runs, local_cells, self.weights)


def assign(cells: Cells, points: SampleSets, world: World) -> dict[str, Integers]:
    """The cells of this rank's rows. Every rank must call it."""
    shards = {name: rows.shard for name, rows in points.items() if rows.shard.rows}
    return world.run(lambda: {name: cells.predict(shard.rows, shard.keys) for name, shard in shards.items()})


def count(local: dict[str, Integers], sets: SampleSets, world: World) -> Tally:
    """From the cells of this rank's rows. Every rank must call it."""
    counted = {name: runs[:, sets[name].shard.is_counted] for name, runs in local.items()}
    totals = world.reduce(lambda: {name: _counts(runs) for name, runs in counted.items()}, _add)
    occupied = sum(totals.values(), np.zeros(1, np.int64)) > 0
    runs = [{name: totals[name][run, mask] for name in sets} for run, mask in enumerate(occupied)]
    # Rows that do not count can lie outside the occupied cells. They end in the added last column.
    renumbered = np.c_[np.where(occupied, occupied.cumsum(1) - 1, UNCOUNTED), np.full(len(occupied), UNCOUNTED)]
    within = {name: index.clip(max=occupied.shape[1]) for name, index in local.items()}
    return Tally(runs, {name: np.take_along_axis(renumbered, index, 1) for name, index in within.items()})


def _counts(runs: Integers) -> Integers:
    return np.stack([np.bincount(run[run != UNCOUNTED], minlength=runs.max(initial=0) + 1) for run in runs])


def _add(by_rank: list[dict[str, Integers]]) -> dict[str, Integers]:
    parts = [part for counts in by_rank for part in counts.items()]
    width = max(counts.shape[1] for _, counts in parts)
    totals = {name: np.zeros((len(counts), width), np.int64) for name, counts in parts}
    for name, counts in parts:
        totals[name][:, : counts.shape[1]] += counts
    return totals
