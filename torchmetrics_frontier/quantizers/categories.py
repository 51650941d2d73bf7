"""One cell for each distinct row."""

import sys
from dataclasses import dataclass

import numpy as np
import torch

from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantizers.protocol import Plan, Quantizer
from torchmetrics_frontier.quantizers.sampling import Sample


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
class Categories(Quantizer):
    """Exact counts. Only keys travel."""

    counts_keys = True

    def sample_size(self, num_cells: int, layout: Layout) -> int:
        return sys.maxsize

    def suited_to(self, sample: Sample, plan: Plan, layout: Layout) -> Quantizer:
        if not layout.is_labels:
            require_rows_for(len(sample.keys), sample)
        return self

    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype = torch.float32) -> KeyTable:
        return KeyTable(np.sort(sample.keys), np.arange(len(sample.keys)))


def require_rows_for(num_cells: int, sample: Sample) -> None:
    """With most rows alone in their cell, any two samples would look disjoint."""
    if 2 * num_cells > sum(rows.size for rows in sample.sets.values()):
        sizes = " and ".join(f"{rows.size} {name}" for name, rows in sample.sets.items())
        raise UnscorableError(f"{sizes} rows are too few for {num_cells} clusters")
