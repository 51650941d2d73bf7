"""Every rank puts its rows into the cells, and the counts are summed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.data.sample_sets import SIDES, SampleSets
from torchmetrics_frontier.estimation.cells import joining_singles
from torchmetrics_frontier.estimation.estimators import Counts, Levels, Run
from torchmetrics_frontier.quantizers.protocol import Cells

#: In place of a cell, for a row that is left out.
UNCOUNTED = -1
#: Groups are dealt to so many units, which adds under 1% to the variance. Very many cells get fewer, to save room.
NUM_UNITS, _FEWEST_UNITS, _MOST_ENTRIES = 128, 16, 2**20


@dataclass(frozen=True)
class Tally:
    """The counts of each run.

    `local_cells` index them for this rank's rows, in shape (runs, rows). A side that has no rows here is absent.
    With `weights`, the runs are levels of blur. Without, they are independent, and weigh the same.
    """

    counts: list[Counts] = field(default_factory=list)
    local_cells: dict[str, Integers] = field(default_factory=dict)
    weights: tuple[float, ...] = ()

    @property
    def estimated(self) -> Sequence[Run]:
        """What a score takes."""
        return [Levels(self.counts, self.weights)] if self.weights else self.counts

    def sharp(self) -> Tally:
        """Without the blurred levels."""
        return self.only(-1) if self.weights else self

    def only(self, run: int) -> Tally:
        return Tally([self.counts[run]], {name: cells[run, None] for name, cells in self.local_cells.items()})

    def look_up(self, name: str, by_run: Sequence[Floats]) -> Floats:
        """For this rank's rows of a set, the mean over runs of their cells' values. It is 0 for an uncounted row."""
        runs = zip(by_run, self.local_cells[name], strict=True)
        return np.asarray(
            np.average([np.append(values, 0.0)[cells] for values, cells in runs], 0, self.weights or None)
        )

    def merged(self, by_run: Sequence[Integers]) -> Tally:
        """In new cells, given the one that each cell of each run belongs to."""
        counts = [run.merged(cells) for run, cells in zip(self.counts, by_run, strict=True)]
        tables = [np.append(cells, UNCOUNTED) for cells in by_run]
        local_cells = {
            name: np.stack([*map(np.take, tables, cells, strict=True)]) for name, cells in self.local_cells.items()
        }
        return Tally(counts, local_cells, self.weights)

    def with_singles_joined(self) -> Tally:
        return self.merged([joining_singles(run.independent) for run in self.counts])


def assign(cells: Cells, points: SampleSets, world: World) -> dict[str, Integers]:
    """The cells of this rank's rows. Every rank must call it."""
    shards = {name: rows.shard for name, rows in points.items() if rows.shard.rows}
    return world.run(lambda: {name: cells.predict(shard.rows, shard.keys) for name, shard in shards.items()})


def count(local: dict[str, Integers], sets: SampleSets, world: World) -> Tally:
    """From the cells of this rank's rows, without the cells that no row fell into. Every rank must call it."""

    def occupied() -> list[Integers]:
        counted = [runs[:, sets[name].shard.is_counted] for name, runs in local.items()]
        return [np.flatnonzero(np.bincount(run[run != UNCOUNTED])) for run in (np.hstack(counted) if counted else ())]

    def unite(by_rank: list[list[Integers]]) -> list[Integers]:
        return [np.unique(np.concatenate(run)) for run in zip(*filter(None, by_rank), strict=True)]

    def renumbered(cells: Integers, kept: Integers) -> Integers:
        table = np.full(max(cells.max(), kept.max(initial=0)) + 2, UNCOUNTED)
        table[kept] = np.arange(len(kept))
        return np.asarray(table[cells])

    by_run = world.reduce(occupied, unite)
    local = {name: np.stack([*map(renumbered, runs, by_run, strict=True)]) for name, runs in local.items()}
    return count_all(local, [*map(len, by_run)], sets, world)


def count_all(local: dict[str, Integers], sizes: list[int], sets: SampleSets, world: World) -> Tally:
    """In runs with these `sizes`, whose cells may stay empty. Every rank must call it."""
    groups = sets["real"].groups
    num_units = int(np.clip(_MOST_ENTRIES // max(sizes), _FEWEST_UNITS, NUM_UNITS)) if groups.are_plural else 1

    def own() -> list[Integers]:
        tables = [np.zeros((len(SIDES), num_units, size), np.int64) for size in sizes]
        for name, runs in local.items():
            units, is_counted = groups.units(name, num_units) if groups.are_plural else 0, sets[name].shard.is_counted
            for table, size, cells in zip(tables, sizes, runs, strict=True):
                places = (units * size + cells)[is_counted & (cells != UNCOUNTED)]
                table[SIDES.index(name)] = np.bincount(places, minlength=num_units * size).reshape(num_units, size)
        return tables

    tables = world.reduce(own, lambda by_rank: [np.sum(run, 0) for run in zip(*by_rank, strict=True)])
    return Tally([Counts.of(table) for table in tables], local)
