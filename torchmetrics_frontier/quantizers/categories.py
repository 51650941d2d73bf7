"""A cell for each distinct row, or for each category label that is frequent enough."""

import sys
from dataclasses import dataclass

import numpy as np

from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.estimation.cells import shared_by_the_rare
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample

#: As in MAUVE's protocol, cells hold ten rows a side on average.
_ROWS_PER_CELL = 10
#: If more than this share of the rows have a label of their own, the counts say next to nothing of the sides.
_MOST_SINGLES = 0.95


@dataclass(frozen=True)
class KeyTable:
    """The cell of each key."""

    sorted_keys: Keys
    cells: Integers

    @property
    def num_cells(self) -> int:
        return int(self.cells.max()) + 1

    def predict(self, points: Rows, keys: Keys) -> Integers:
        return self.cells[find(self.sorted_keys, keys)][None]


@dataclass(frozen=True)
class Categories:
    """Exact counts. Only keys travel."""

    def sample_size(self, num_cells: int) -> int:
        return sys.maxsize

    def fit(self, sample: Sample, plan: Plan) -> KeyTable:
        return KeyTable(np.sort(sample.keys), np.arange(len(sample.keys)))


@dataclass(frozen=True)
class Labels(Categories):
    """Frequent labels keep a cell each. Rare ones share cells, since each alone would look like a difference.

    They share with the equally rare labels nearest in value, so that sides with labels from different ranges differ.
    """

    def fit(self, sample: Sample, plan: Plan) -> KeyTable:
        pooled, sizes = sample.counts.sum(0), [rows.size for rows in sample.sets.values()]
        if (singles := (pooled == 1).sum()) > _MOST_SINGLES * sum(sizes):
            raise UnscorableError(
                f"integers of shape (n,) are category labels, and {singles} of these {sum(sizes)} occur only once, so "
                "their counts cannot be compared. If they are quantities, pass them as floats"
            )
        by_value = sample.on_one_rank(lambda labels: labels.flatten().argsort().cpu().numpy())
        cells = shared_by_the_rare(pooled[by_value], max(plan.num_cells, min(sizes) // _ROWS_PER_CELL))
        order = np.argsort(sample.keys[by_value])
        return KeyTable(sample.keys[by_value][order], cells[order])
