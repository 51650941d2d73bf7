"""The fitted estimate of ln p/q, and its bins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.shards import Shard
from torchmetrics_frontier.quantizers.learned.bins import edges_for
from torchmetrics_frontier.quantizers.learned.geometry import Geometry, Views
from torchmetrics_frontier.quantizers.learned.stacking import Stack
from torchmetrics_frontier.quantizers.learned.task import Expert, Learner, Task

#: Unseen rows are copied out of the stored ones in chunks of this many values.
_CHUNK_VALUES = 2**24


@dataclass(frozen=True)
class Scorer:
    """It looks up the rows that it was fitted on, whose cross-fitted scores it holds, and computes the others.

    The geometry fits its own rows a little better than others. `offsets` takes that out of the experts' scores.
    """

    sorted_keys: Keys
    known_scores: Floats
    geometry: Geometry
    experts: list[Expert]
    stack: Stack
    offsets: Tensor
    edges: Floats

    @classmethod
    def fit(cls, task: Task, keys: Keys, learners: Sequence[Learner], unseen: Tensor) -> "Scorer":
        """`unseen` are rows that `task` does not hold, if there are any."""
        experts = [learner(task) for learner in learners]
        opinions = _ask(experts, task.views, task.folds)
        stack, order = Stack.fit(opinions, task), np.argsort(keys)
        scores = stack(opinions, task.folds).cpu().double().numpy()
        scorer = cls(
            keys[order],
            scores[order],
            task.geometry,
            experts,
            stack,
            torch.zeros_like(opinions[0]),
            edges_for(scores, task),
        )
        if not len(unseen):
            return scorer
        return replace(scorer, offsets=opinions[task.folds == 0].mean(0) - scorer._opinions(unseen).mean(0))

    def __call__(self, shard: Shard) -> Floats:
        index = find(self.sorted_keys, shard.keys)
        scores, unseen = np.append(self.known_scores, 0.0)[index], np.flatnonzero(index == len(self.sorted_keys))
        size = max(2048, block_size(shard.rows.width, self.offsets.device))
        step = size * max(1, _CHUNK_VALUES // (size * shard.rows.width))
        for start in range(0, len(unseen), step):
            chunk = unseen[start : start + step]
            scores[chunk] = Rows([shard.rows.take(chunk)]).map(self._scores, size).cpu().numpy()
        return scores

    def _scores(self, rows: Tensor) -> Tensor:
        return self.stack(self._opinions(rows), _first_fold(rows))

    def _opinions(self, rows: Tensor) -> Tensor:
        return _ask(self.experts, self.geometry(rows), _first_fold(rows)) + self.offsets

    def bins(self, scores: Floats) -> Integers:
        return np.searchsorted(self.edges, scores, "right")


def _ask(experts: Sequence[Expert], views: Views, folds: Tensor) -> Tensor:
    return torch.cat([expert(views, folds) for expert in experts], 1)


def _first_fold(rows: Tensor) -> Tensor:
    """No fit has seen these rows, so any fold's will do."""
    return rows.new_zeros(len(rows), dtype=torch.int64)
