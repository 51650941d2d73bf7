"""What the quantizers that measure distances share."""

from abc import abstractmethod

import torch
from torch import Tensor

from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.quantizers.categories import Categories, require_rows_for
from torchmetrics_frontier.quantizers.counting import Cells
from torchmetrics_frontier.quantizers.labels import Labels
from torchmetrics_frontier.quantizers.protocol import Plan, Projection, Quantizer
from torchmetrics_frontier.quantizers.sampling import Sample


class GeometricQuantizer(Quantizer):
    """Draws cells on the preset's projection. Labels and data with few distinct rows need none."""

    def sample_size(self, num_cells: int, layout: Layout) -> int:
        return Categories().sample_size(num_cells, layout) if layout.is_labels else self.rows_needed(num_cells)

    def suited_to(self, sample: Sample, plan: Plan, layout: Layout) -> Quantizer:
        if layout.is_labels:
            return Labels()
        if sample.is_complete and len(sample.keys) <= plan.num_cells:
            return Categories().suited_to(sample, plan, layout)
        require_rows_for(plan.num_cells, sample)
        return self

    def fit_projection(self, sample: Sample, plan: Plan) -> Projection:
        return plan.fit_projection(sample, plan)

    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype) -> Cells:
        return sample.on_one_rank(lambda points: self.draw(points, sample, plan, dtype))

    @abstractmethod
    def rows_needed(self, num_cells: int) -> int: ...

    @abstractmethod
    def draw(self, points: Tensor, sample: Sample, plan: Plan, dtype: torch.dtype) -> Cells:
        """The cells for the sample's `points`. It runs on one rank."""
