"""What a quantizer is: it fits cells on a sample, and those predict a cell for any row.

Both get *points*: the rows after the preset's projection, which centres them and may keep only leading components.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantizers.sampling import Sample


@dataclass(frozen=True)
class Plan:
    """How many cells and independent runs are asked for, which a fit should heed, and the points' `dtype`."""

    num_cells: int
    num_runs: int
    seed: int
    dtype: torch.dtype = torch.float32

    def generator(self, stream: int) -> torch.Generator:
        """Draws on the CPU, so that they are the same for every device."""
        return torch.Generator().manual_seed(int(np.random.SeedSequence([self.seed, stream]).generate_state(1)[0]))


class Cells(Protocol):
    """The fitted cells of all runs. They are pickled to reach the other ranks."""

    @property
    def num_cells(self) -> int: ...

    def predict(self, points: Rows, keys: Keys) -> Integers:
        """Non-negative cell indices of shape (runs, rows), on the host."""


class Quantizer(Protocol):
    """A way to draw cells. It must not look at the sides of the rows, or the test of P = Q is not valid."""

    def sample_size(self, num_cells: int) -> int:
        """How many distinct rows the fit wants. It gets at least a few thousand if there are, for the projection."""

    def fit(self, sample: Sample, plan: Plan) -> Cells:
        """Every rank calls it. `sample.on_one_rank` brings the points together, and shares the cells made of them."""
