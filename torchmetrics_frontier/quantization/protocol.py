"""What a quantizer is, before and after fitting."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from torchmetrics_frontier.hashing import Keys
from torchmetrics_frontier.quantization.projection import Projection
from torchmetrics_frontier.quantization.sampling import Sample
from torchmetrics_frontier.rows import Integers, Rows


@dataclass(frozen=True)
class Plan:
    """How many cells and independent runs to fit, and the precision that distances need."""

    num_cells: int
    num_runs: int
    seed: int
    dtype: torch.dtype = torch.float32

    def generator(self, stream: int) -> torch.Generator:
        """Draws on the CPU, so that they are the same for every device."""
        return torch.Generator().manual_seed(int(np.random.SeedSequence([self.seed, stream]).generate_state(1)[0]))


class Cells(Protocol):
    """The fitted cells of all runs."""

    @property
    def num_cells(self) -> int: ...

    def predict(self, points: Rows, keys: Keys) -> Integers:
        """Non-negative cell indices of shape (runs, rows)."""


class Quantizer(Protocol):
    """A way to draw cells."""

    def sample_size(self, num_cells: int) -> int: ...

    def fit(self, sample: Sample, plan: Plan) -> Cells: ...


@dataclass(frozen=True, eq=False)
class FittedQuantizer:
    """The cells of a report. Pass it as `quantizer=` to count other samples in the same cells."""

    layout: str
    projection: Projection | None
    cells: Cells

    def __repr__(self) -> str:
        return f"FittedQuantizer({self.cells.num_cells} cells for {self.layout})"
