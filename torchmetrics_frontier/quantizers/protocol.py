"""What a quantizer is, before and after fitting."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import torch

from torchmetrics_frontier.data.frames import Frame
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.quantizers.counting import Cells
from torchmetrics_frontier.quantizers.sampling import Sample

#: Reused cells favour a set if they were drawn on this much more of its rows than of another's.
_UNEVEN = 0.1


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
    """What a preset asks for: how many cells and independent runs, and how distances are measured.

    `corrects_bias` says that the metric aims at the true value, and not at that of a paper's protocol.
    """

    num_cells: int
    num_runs: int
    seed: int
    fit_projection: Callable[[Sample, "Plan"], Projection]
    corrects_bias: bool

    def generator(self, stream: int) -> torch.Generator:
        """Draws on the CPU, so that they are the same for every device."""
        return torch.Generator().manual_seed(int(np.random.SeedSequence([self.seed, stream]).generate_state(1)[0]))


class Quantizer(ABC):
    """A way to draw cells. The pipeline calls its methods in this order, on every rank."""

    #: Whether the cells are drawn without a look at the sides, which the permutation test needs.
    is_blind: ClassVar[bool] = True
    #: Whether rows are told apart by their keys alone, so that the cells have no place for new rows.
    counts_keys: ClassVar[bool] = False

    @property
    def averages_runs(self) -> bool:
        """Whether fits are random and cheap, so that several runs are averaged by default."""
        return False

    @property
    def fitted_frame(self) -> Frame | None:
        """The frame that rows must be in, if the cells have been drawn already."""
        return None

    @abstractmethod
    def sample_size(self, num_cells: int, layout: Layout) -> int:
        """How many distinct rows the fit wants."""

    def suited_to(self, sample: Sample, plan: Plan, layout: Layout) -> "Quantizer":
        """This quantizer, or one that takes over for such data. It raises for data that it cannot take."""
        return self

    def fit_projection(self, sample: Sample, plan: Plan) -> Projection:
        return Unprojected()

    @abstractmethod
    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype) -> Cells:
        """Draw cells on the projected sample."""

    def for_reuse(self, frame: Frame, projection: Projection, cells: Cells, sample: Sample) -> "FittedQuantizer":
        return FittedQuantizer(frame, projection, cells, self, sample.keys)

    def impartial(self, sample: Sample, plan: Plan, layout: Layout) -> "Quantizer":
        """This quantizer, or one for the estimate if these cells would favour a set."""
        return self


@dataclass(frozen=True, eq=False)
class FittedQuantizer(Quantizer):
    """The cells of a report. Pass it as `quantizer=` to count other samples in the same cells."""

    is_blind = False  # the cells may have seen one side only
    frame: Frame
    projection: Projection
    cells: Cells
    origin: Quantizer
    seen_keys: Keys
    #: The option `quantizer` that learned a score beside the cells. That is learned again for each model.
    learner: str | None = None

    @property
    def averages_runs(self) -> bool:
        return self.origin.averages_runs

    @property
    def fitted_frame(self) -> Frame:
        return self.frame

    def __repr__(self) -> str:
        return f"FittedQuantizer({self.cells.num_cells} cells for {self.frame.layout})"

    def sample_size(self, num_cells: int, layout: Layout) -> int:
        return self.origin.sample_size(num_cells, layout)

    def suited_to(self, sample: Sample, plan: Plan, layout: Layout) -> Quantizer:
        # Rows that are counted by their keys are their own cells, also those that the fit has not seen.
        return self.origin.suited_to(sample, plan, layout) if self.origin.counts_keys else self

    def fit_projection(self, sample: Sample, plan: Plan) -> Projection:
        return self.projection

    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype) -> Cells:
        return self.cells

    def for_reuse(self, frame: Frame, projection: Projection, cells: Cells, sample: Sample) -> "FittedQuantizer":
        return self

    def impartial(self, sample: Sample, plan: Plan, layout: Layout) -> Quantizer:
        """In many dimensions, cells fit the rows that they were drawn on far better than other rows."""
        seen_shares = sample.set_weights @ np.isin(sample.keys, self.seen_keys) / sample.set_weights.sum(1).clip(1e-9)
        return self.origin.suited_to(sample, plan, layout) if np.ptp(seen_shares) > _UNEVEN else self
