"""Cells of samples and conditions together, from any quantizer's cells of the samples."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import gammainc
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.conditions import conditions_of
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.data.sample_sets import SIDES, SampleSets
from torchmetrics_frontier.estimation.cells import shared_by_the_rare
from torchmetrics_frontier.quantizers.counting import UNCOUNTED, Tally, count, count_all
from torchmetrics_frontier.quantizers.sampling import Sample

#: Beyond this many classes, the rare ones share their cells.
_MAX_GROUPS = 2048
#: Vectors are split at the median along so many principal axes, which are read from so many rows.
_NUM_SPLITS, _PROBED_ROWS = 3, 1024
#: A side lacks some classes if chance explains at most this share of them, and would give so many this rarely.
_EXPLAINED_SHARE, _BY_CHANCE = 0.1, 1e-3


@dataclass(frozen=True)
class Classes:
    """The sorted `labels` of all ranks, their `counts` in each set, and their index for each of this rank's rows."""

    labels: Integers
    counts: dict[str, Integers]
    local: dict[str, Integers]
    rows_per_group: float

    @classmethod
    def of(cls, sets: SampleSets, world: World) -> Classes:
        """Every rank must call it."""
        own_rows = {name: rows.shard.rows for name, rows in sets.items() if rows.shard.rows}
        held = world.run(lambda: {n: conditions_of(rows).as_tensor().cpu().numpy() for n, rows in own_rows.items()})
        labels = world.reduce(lambda: _distinct(list(held.values())), _distinct)
        local = {name: np.searchsorted(labels, own) for name, own in held.items()}
        (counts,) = count_all({name: index[None] for name, index in local.items()}, [len(labels)], sets, world).counts
        return cls(
            labels,
            dict(zip(SIDES, counts.sides.astype(np.int64), strict=True)),
            local,
            sets["real"].groups.rows_per_group,
        )

    def is_lacking(self, name: str) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
        """Which classes this set plainly lacks. Small ones show that only together."""
        pooled, is_absent = np.sum(list(self.counts.values()), 0), self.counts[name] == 0
        order = np.argsort(-pooled, kind="stable")
        sizes = pooled[order]
        # Among the classes down to each size, how many would be absent by chance, and how many are.
        misses = (1 - self.counts[name].sum() / pooled.sum()) ** (sizes / self.rows_per_group)
        expected, found = misses.cumsum(), is_absent[order].cumsum()
        is_plain = (expected <= _EXPLAINED_SHARE * found) & (gammainc(found.clip(min=1), expected) < _BY_CHANCE)
        is_plain &= np.append(sizes[1:] < sizes[:-1], True)
        return np.asarray(is_absent & (pooled >= sizes[is_plain].min(initial=pooled.max() + 1)))

    def lacking_sides(self) -> Integers:
        """For each class, 1 if the first set lacks it, 2 if the second does, and else 0."""
        first, second = map(self.is_lacking, self.counts)
        return np.where(second, 2, first)

    def groups(self) -> dict[str, Integers]:
        index = shared_by_the_rare(np.sum(list(self.counts.values()), 0), _MAX_GROUPS)
        return {name: index[local] for name, local in self.local.items()}

    def with_lacking_apart(self, tally: Tally, sets: SampleSets, world: World) -> Tally:
        """The classes that a set lacks get a cell of their own, and so count in full. Every rank must call it."""
        own_cell = self.lacking_sides()
        if not np.any(own_cell):
            return tally
        local = {}
        for name, cells in tally.local_cells.items():
            own = own_cell[self.local[name]]
            local[name] = np.where(cells == UNCOUNTED, UNCOUNTED, np.where(own > 0, own - 1, cells + len(sets)))
        return count(local, sets, world)


def groups_of_vectors(sample: Sample) -> dict[str, Integers]:
    """For this rank's rows. Every rank must call it."""
    sets, start = sample.sets, sample.sets["real"].layout.sample_width

    def fit(rows: Tensor) -> tuple[Tensor, Tensor]:
        vectors = rows[:, start:].double()
        axes = linalg.principal_axes(vectors - vectors.mean(0), torch.float64)[1][:, :_NUM_SPLITS]
        return axes, linalg.quantile(vectors @ axes, 0.5)

    axes, medians = sample.first(_PROBED_ROWS).on_one_rank(fit)

    def group(block: Tensor) -> Tensor:
        return linalg.sign_groups(block[:, start:].double() @ axes - medians)

    own_rows = {name: rows.shard.rows for name, rows in sets.items() if rows.shard.rows}
    return sample.world.run(lambda: {name: rows.map(group, 1024).cpu().numpy() for name, rows in own_rows.items()})


def crossed(tally: Tally, groups: dict[str, Integers], sets: SampleSets, world: World) -> Tally:
    """A cell for each pair of a group of conditions and a cell of the samples. Every rank must call it."""
    stride = max(len(run.real) for run in tally.counts)
    local = {n: np.where(c == UNCOUNTED, UNCOUNTED, groups[n] * stride + c) for n, c in tally.local_cells.items()}
    return count(local, sets, world)


def _distinct(parts: list[Integers]) -> Integers:
    return np.unique(np.concatenate([np.empty(0, np.int64), *parts]))
