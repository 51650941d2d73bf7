"""Category labels, however many there are."""

from dataclasses import dataclass

import numpy as np
import torch

from torchmetrics_frontier.estimation.cells import shared_by_the_rare
from torchmetrics_frontier.quantizers.categories import Categories, KeyTable
from torchmetrics_frontier.quantizers.counting import Tally, assign, count
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.refinement import Refinement
from torchmetrics_frontier.quantizers.sampling import Sample

#: As in MAUVE's protocol, cells hold ten rows a side on average.
_ROWS_PER_CELL = 10


@dataclass(frozen=True)
class Labels(Categories):
    """Frequent labels keep a cell each. Rare ones share cells, since each alone would look like a difference."""

    def fit(self, sample: Sample, plan: Plan, dtype: torch.dtype) -> KeyTable:
        order = np.argsort(sample.keys)
        return KeyTable(sample.keys[order], shared_by_the_rare(sample.counts.sum(0)[order], _most_cells(sample, plan)))

    def refine(self, sample: Sample, plan: Plan, coarse: Tally) -> Refinement:
        if not plan.corrects_bias or len(sample.keys) <= _most_cells(sample, plan):
            return Refinement(coarse)
        exact = assign(super().fit(sample, plan, torch.float32), sample.sets, sample.world)
        return Refinement(count(exact, sample.sets, sample.world).with_single_rows_joined())


def _most_cells(sample: Sample, plan: Plan) -> int:
    return max(plan.num_cells, min(rows.size for rows in sample.sets.values()) // _ROWS_PER_CELL)
