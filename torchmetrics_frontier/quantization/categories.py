"""One cell for each distinct row."""

import sys
from dataclasses import dataclass

import numpy as np
import torch

from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import LABELS, Integers, Rows
from torchmetrics_frontier.quantization.protocol import Plan, Quantizer
from torchmetrics_frontier.quantization.sampling import Sample


@dataclass(frozen=True)
class KeyTable:
    """The cell of each key."""

    sorted_keys: Keys
    cells: Integers

    @property
    def num_cells(self) -> int:
        return int(self.cells.max()) + 1

    def predict(self, points: Rows, keys: Keys) -> Integers:
        # Only a rank that repeats another, and does not count, can hold other keys.
        return np.append(self.cells, 0)[find(self.sorted_keys, keys)][None]


@dataclass(frozen=True)
class Categories(Quantizer):
    """Exact counts. Only keys travel."""

    counts_keys = True

    def sample_size(self, num_cells: int, layout: str) -> int:
        return sys.maxsize

    def suited_to(self, sample: Sample, plan: Plan, layout: str) -> Quantizer:
        if layout != LABELS:
            require_rows_for(len(sample.keys), sample)
        return self

    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype) -> KeyTable:
        return KeyTable(np.sort(sample.keys), np.arange(len(sample.keys)))


def require_rows_for(num_cells: int, sample: Sample) -> None:
    """With most rows alone in their cell, any two samples would look disjoint."""
    if 2 * num_cells > sum(rows.size for rows in sample.sets.values()):
        sizes = " and ".join(f"{rows.size} {name}" for name, rows in sample.sets.items())
        raise UnscorableError(f"{sizes} rows are too few for {num_cells} clusters")
