"""All that is fitted on the bounded sample, and shared with the other ranks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier.quantizers.learned.classifiers import Examples
from torchmetrics_frontier.quantizers.learned.columns import Scaling, precision_of
from torchmetrics_frontier.quantizers.learned.conditions import Dependence
from torchmetrics_frontier.quantizers.learned.experts import (
    Counts,
    Covariances,
    Discriminants,
    Expert,
    MeanDifferences,
    Scorer,
)
from torchmetrics_frontier.quantizers.learned.folds import Balance
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Reading, Views
from torchmetrics_frontier.quantizers.learned.histograms import Histograms
from torchmetrics_frontier.quantizers.learned.repeats import MOST_COMPARED, FrequentRows
from torchmetrics_frontier.quantizers.learned.twins import later_twins
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample

#: Trains the one expert that is to be heard in place of those in closed form.
Classifier = Callable[[Geometry, Examples, torch.Generator], Expert]


@dataclass(frozen=True)
class Model:
    """The views and the experts that read them.

    Attributes:
        is_twin: Which of the sample's rows are left out as the later one of a pair.
        widest_view: About the most values that any view or expert holds for a row.
    """

    geometry: Geometry
    dependence: Dependence | None
    experts: list[Expert]
    is_twin: NDArray[np.bool_]
    widest_view: int

    @classmethod
    def fit(
        cls,
        rows: Tensor,
        sample: Sample,
        is_frequent: NDArray[np.bool_],
        radius: float,
        classifier: Classifier | None,
        plan: Plan,
    ) -> "Model":
        """From the sample's `rows`, which it overwrites."""
        layout, generator = sample.sets["real"].layout, plan.generator(2)
        samples, conditions = rows.tensor_split([layout.sample_width], 1)
        counts = torch.from_numpy(sample.counts).to(rows.device)
        scaling = Scaling.fit(samples, radius, precision_of(samples, counts))
        columns = scaling(samples.contiguous())
        geometry, points = Geometry.fit(columns, scaling, generator)

        is_twin = later_twins(points, counts[0] > counts[1]) & ~is_frequent
        is_twin &= sample.counts[:, ~is_twin].any(1).all()  # a handful of rows on one side may all be the later twins
        if is_twin.any():  # views that have seen both rows of a pair know on which side of the other each lies
            is_kept = torch.from_numpy(~is_twin).to(rows.device)
            columns, conditions = columns[is_kept], conditions[is_kept]
            sample, is_frequent = sample.only(~is_twin), is_frequent[~is_twin]
            geometry, _ = Geometry.fit(columns, scaling, generator)

        dependence = Dependence.fit(geometry, columns, conditions, sample) if layout.condition else None
        experts: list[Expert] = dependence.experts(len(columns)) if dependence else []
        if is_frequent.any():
            experts.append(FrequentRows.of(geometry, columns, sample, is_frequent))
        # One row shows what blocks there are.
        views = geometry.views(Reading(columns[None, :1] @ geometry.axes, conditions[None, :1], columns[None, :1]))
        blocks = [*views.blocks, *(dependence.blocks(views) if dependence else [])]
        by_block = [MeanDifferences(index, block.widths, block.sizes) for index, block in enumerate(blocks)]
        if classifier:
            examples = Examples.of(geometry, columns, sample, is_frequent, plan.seed)
            experts += [classifier(geometry, examples, generator), *by_block[len(views.blocks) :]]
        else:
            experts += [Counts(geometry), Discriminants(geometry), Covariances(), Histograms(geometry), *by_block]

        widths = [len(geometry.axes.T), *(block.features.numel() for block in blocks)]
        widths += [dependence.kind.num_groups if dependence else 0, min(MOST_COMPARED, int(is_frequent.sum()))]
        return cls(geometry, dependence, experts, is_twin, max(widths))

    def scorers(self, totals: Mapping[tuple[int, int], Tensor], balance: Balance) -> list[Scorer]:
        """The experts, fitted on the `totals` that are keyed by their index."""
        return [
            expert.fit([total for (owner, _), total in totals.items() if owner == index], balance)
            for index, expert in enumerate(self.experts)
        ]

    def views(self, reading: Reading, noise: float = 0.0) -> Views:
        views = self.geometry.views(reading, noise)
        return views._replace(blocks=views.blocks + self.dependence.blocks(views)) if self.dependence else views
