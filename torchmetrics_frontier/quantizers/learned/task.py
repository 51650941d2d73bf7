"""What the experts learn from, and what an expert is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.quantizers.learned.columns import Standardized
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Views

NUM_FOLDS = 10


@dataclass(frozen=True)
class Task:
    """Distinct rows in a random order, with their fold and their weight on each side. The sides weigh the same.

    `noise` is the variance of each row's sign if P = Q. Unlike its weight, it does not give the row's side away.
    """

    geometry: Geometry
    views: Views
    real: Tensor
    fake: Tensor
    noise: Tensor
    folds: Tensor
    generator: torch.Generator

    @classmethod
    def of(cls, rows: Standardized, sets: SampleSets, side_weights: Floats, generator: torch.Generator) -> "Task":
        sampled_share = float(side_weights.sum()) / sum(part.size for part in sets.values())
        geometry, views = Geometry.fit(rows, sets["real"].layout, sampled_share, generator)
        balanced = side_weights / side_weights.sum(1, keepdims=True)
        # Scaled so that the weights sum to the number of equally weighted rows that would tell as much.
        real, fake = torch.from_numpy(2 * balanced / np.square(balanced.sum(0)).sum()).float().to(rows.mean)
        repeats = torch.from_numpy(side_weights.sum(0)).to(real).square()
        noise, folds = repeats * (real + fake).sum() / repeats.sum(), torch.arange(len(real), device=real.device)
        return cls(geometry, views, real, fake, noise, folds % NUM_FOLDS, generator)

    @property
    def signs(self) -> Tensor:
        """Features summed with these weights give the difference between the sides' means, up to a factor."""
        return self.real - self.fake

    @property
    def weights(self) -> Tensor:
        return self.real + self.fake

    def sums_by_fold(self, rows: Tensor, weights: Tensor) -> Tensor:
        return linalg.group_sums(rows, self.folds, NUM_FOLDS, weights)


#: Maps views and folds to scores in shape (rows, any). A row's scores come from a fit that left its fold out.
Expert = Callable[[Views, Tensor], Tensor]
Learner = Callable[[Task], Expert]


def without_each_fold(by_fold: Tensor) -> Tensor:
    return by_fold.sum(0) - by_fold


def own_fold(scores: Tensor, folds: Tensor) -> Tensor:
    """Each row's entry of `scores`, which have one for every fold along their second dimension."""
    return scores[torch.arange(len(folds), device=folds.device), folds]
