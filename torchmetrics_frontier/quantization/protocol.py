"""What a quantizer is, before and after fitting."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import torch

from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Integers, Rows
from torchmetrics_frontier.quantization.sampling import Sample


class Projection(Protocol):
    """Maps rows to the points that cells are drawn on. Distances between them need the precision of `dtype`."""

    @property
    def dtype(self) -> torch.dtype: ...

    def __call__(self, rows: Rows) -> Rows: ...


class Unprojected:
    dtype = torch.float32

    def __call__(self, rows: Rows) -> Rows:
        return rows


@dataclass(frozen=True)
class Plan:
    """What a preset asks for: how many cells and independent runs, and how distances are measured."""

    num_cells: int
    num_runs: int
    seed: int
    fit_projection: Callable[[Sample, "Plan"], Projection]

    def generator(self, stream: int) -> torch.Generator:
        """Draws on the CPU, so that they are the same for every device."""
        return torch.Generator().manual_seed(int(np.random.SeedSequence([self.seed, stream]).generate_state(1)[0]))


class Cells(Protocol):
    """The fitted cells of all runs."""

    @property
    def num_cells(self) -> int: ...

    def predict(self, points: Rows, keys: Keys) -> Integers:
        """Non-negative cell indices of shape (runs, rows)."""


class Quantizer(ABC):
    """A way to draw cells. The path calls its methods in this order, on every rank."""

    #: Whether the cells are drawn without a look at the sides, which the permutation test needs.
    is_blind: ClassVar[bool] = True
    #: Whether fits are random and cheap, so that several runs are averaged by default.
    averages_runs: ClassVar[bool] = False

    @abstractmethod
    def sample_size(self, num_cells: int, layout: str) -> int:
        """How many distinct rows the fit wants."""

    def suited_to(self, sample: Sample, plan: Plan, layout: str) -> "Quantizer":
        """This quantizer, or one that takes over for such data. It raises for data that it cannot take."""
        return self

    def fit_projection(self, sample: Sample, plan: Plan) -> Projection:
        return Unprojected()

    @abstractmethod
    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype) -> Cells:
        """Draw cells on the projected sample."""


@dataclass(frozen=True, eq=False)
class FittedQuantizer(Quantizer):
    """The cells of a report. Pass it as `quantizer=` to count other samples in the same cells."""

    is_blind = False  # the cells may have seen one side only
    layout: str
    projection: Projection
    cells: Cells

    def __repr__(self) -> str:
        return f"FittedQuantizer({self.cells.num_cells} cells for {self.layout})"

    def sample_size(self, num_cells: int, layout: str) -> int:
        return 0

    def suited_to(self, sample: Sample, plan: Plan, layout: str) -> Quantizer:
        if layout != self.layout:
            raise ValueError(f"`quantizer` was fitted on {self.layout}, got {layout}.")
        return self

    def fit_projection(self, sample: Sample, plan: Plan) -> Projection:
        return self.projection

    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype) -> Cells:
        return self.cells
