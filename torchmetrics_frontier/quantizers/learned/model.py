"""All that is fitted on the bounded sample, and shared with the other ranks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.quantizers.learned.classifiers import Examples
from torchmetrics_frontier.quantizers.learned.columns import Scaling, probe
from torchmetrics_frontier.quantizers.learned.conditions import Dependence
from torchmetrics_frontier.quantizers.learned.experts import (
    CellCounts,
    Covariances,
    Discriminants,
    Expert,
    MeanDifferences,
    Scorer,
)
from torchmetrics_frontier.quantizers.learned.folds import Balance
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Reading, Views
from torchmetrics_frontier.quantizers.learned.histograms import Histograms
from torchmetrics_frontier.quantizers.learned.repeats import MOST_COMPARED, RepeatedRows, are_repeated
from torchmetrics_frontier.quantizers.learned.rounding import Snapping
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample

#: Trains the one expert that is to be heard in place of those in closed form.
Classifier = Callable[[Geometry, Examples, torch.Generator], Expert]


@dataclass(frozen=True)
class Model:
    """The views and the experts that read them.

    Attributes:
        widest_view: About the most values that any view or expert holds for a row.
    """

    geometry: Geometry
    dependence: Dependence | None
    experts: list[Expert]
    widest_view: int

    @classmethod
    def fit(
        cls,
        rows: Tensor,
        sample: Sample,
        names: Keys,
        radius: float,
        classifier: Classifier | None,
        plan: Plan,
    ) -> Model:
        """From the sample's `rows`, which it overwrites, and the `names` of their groups."""
        layout, generator = sample.sets["real"].layout, plan.generator(2)
        samples, conditions = rows.tensor_split([layout.sample_width], 1)
        precision = sample.sets["real"].frame.precision or torch.float32
        scaling = Scaling.fit(samples, radius, Snapping.fit(probe(samples), sample.counts, precision))
        columns, num_repeated = scaling(samples.contiguous()), int(are_repeated(sample).sum())
        geometry = Geometry.fit(columns, scaling, generator)

        dependence = Dependence.fit(geometry, columns, conditions, sample) if layout.condition else None
        experts: list[Expert] = dependence.experts(len(columns)) if dependence else []
        if num_repeated:
            experts.append(RepeatedRows.of(geometry, columns, sample, plan.seed))
        # One row shows what blocks there are.
        views = geometry.views(Reading(columns[None, :1] @ geometry.axes, conditions[None, :1], columns[None, :1]))
        blocks = [*views.blocks, *(dependence.blocks(views) if dependence else [])]
        by_block = [MeanDifferences(index, block.widths, block.sizes) for index, block in enumerate(blocks)]
        if classifier:
            examples = Examples.of(geometry, columns, sample, names, plan.seed)
            experts += [classifier(geometry, examples, generator), *by_block[len(views.blocks) :]]
        else:
            experts += [CellCounts(geometry), Discriminants(geometry), Covariances(), Histograms(geometry), *by_block]

        widths = [len(geometry.axes.T), *(block.features.numel() for block in blocks)]
        widths += [dependence.kind.num_groups if dependence else 0, min(MOST_COMPARED, num_repeated)]
        return cls(geometry, dependence, experts, max(widths))

    def scorers(self, totals: Mapping[tuple[int, int], Tensor], of_all: Balance, of_originals: Balance) -> list[Scorer]:
        """The experts, fitted on the `totals` that are keyed by their index."""
        return [
            expert.fit(
                [total for (owner, _), total in totals.items() if owner == index],
                of_all if isinstance(expert, RepeatedRows) else of_originals,
            )
            for index, expert in enumerate(self.experts)
        ]

    def views(self, reading: Reading, noise: float = 0.0) -> Views:
        views = self.geometry.views(reading, noise)
        return views._replace(blocks=views.blocks + self.dependence.blocks(views)) if self.dependence else views
