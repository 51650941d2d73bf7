"""A vote of the nearest rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers.learned.geometry import Views
from torchmetrics_frontier.quantizers.learned.task import Task


@dataclass(frozen=True)
class NeighbourVote:
    """The log-odds of the sides among the √n/2 nearest rows of other folds, with all columns on one scale."""

    column_weights: Tensor
    targets: Tensor
    folds: Tensor
    side_weights: Tensor

    @classmethod
    def fit(cls, task: Task) -> "NeighbourVote":
        weights = task.geometry.columns.weights
        targets = linalg.as_targets(task.views.columns / weights, torch.float32)
        return cls(weights, targets, task.folds, torch.stack([task.real, task.fake], 1))

    def __call__(self, views: Views, folds: Tensor) -> Tensor:
        queries = linalg.as_queries(views.columns / self.column_weights, torch.float32)
        return torch.cat([self._vote(*block) for block in zip(queries.split(256), folds.split(256), strict=True)])

    def _vote(self, queries: Tensor, folds: Tensor) -> Tensor:
        squares = (queries @ self.targets).masked_fill_(folds[:, None] == self.folds, torch.inf)
        neighbours = squares.topk(round(len(self.folds) ** 0.5 / 2), largest=False).indices
        votes = (self.side_weights[neighbours].sum(1) + 0.5).log()
        return votes[:, :1] - votes[:, 1:]
