"""A user's clusterer, such as one of scikit-learn's, as a quantizer."""

import copy
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from sklearn.neighbors import KNeighborsClassifier

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.quantizers.protocol import Plan
from torchmetrics_frontier.quantizers.sampling import Sample


class Clusterer(Protocol):
    """`fit` and `predict` take float32 arrays of shape (n, d). `predict` returns one label for each row."""

    def fit(self, rows: NDArray[np.float32], /) -> Any: ...

    def predict(self, rows: NDArray[np.float32], /) -> Any: ...


@dataclass(frozen=True)
class Clusters:
    """The fitted copies, one for each run, and the sorted labels that each gave to the sample."""

    models: list[Clusterer]
    labels: list[NDArray[Any]]

    @property
    def num_cells(self) -> int:
        return len(self.labels[0])

    def predict(self, points: Rows, keys: Keys) -> Integers:
        runs = []
        for model, known in zip(self.models, self.labels, strict=True):
            labels = _predict(model, points)
            runs.append(np.where(np.isin(labels, known), np.searchsorted(known, labels), len(known)))
        return np.stack(runs)


@dataclass(frozen=True, eq=False)
class UserQuantizer:
    """Fits copies of `clusterer` on the rows as they were fed, and leaves the original alone."""

    clusterer: Any

    @staticmethod
    def accepts(candidate: object) -> bool:
        methods = [callable(getattr(candidate, name, None)) for name in ("fit", "predict", "fit_predict")]
        return not isinstance(candidate, type) and methods[0] and any(methods[1:])

    def sample_size(self, num_cells: int) -> int:
        return max(8192, 32 * num_cells)

    def fit(self, sample: Sample, plan: Plan) -> Clusters:
        return sample.on_one_rank(lambda points: self._draw(points, sample.set_weights.sum(0), plan))

    def _draw(self, points: Tensor, weights: Floats, plan: Plan) -> Clusters:
        # Not every clusterer takes weights, so they become repeats, scaled down to keep the sample bounded.
        repeats = np.ceil(weights * min(1.0, self.sample_size(plan.num_cells) / weights.sum())).astype(np.int64)
        rows = np.repeat(points.cpu().numpy(), repeats, 0)
        models = []
        for run in range(plan.num_runs):
            with seeded(points.device, plan.seed, run):
                models.append(_fit(copy.deepcopy(self.clusterer), rows.copy()))
        return Clusters(models, [np.unique(_predict(model, Rows([points]))) for model in models])


def _fit(model: Any, rows: NDArray[np.float32]) -> Clusterer:
    if not hasattr(model, "predict"):
        # Clusterers such as DBSCAN label only what they were fitted on. Other rows join their nearest neighbour.
        labels = model.fit_predict(rows)
        model = KNeighborsClassifier(1).fit(rows, labels)
    else:
        model.fit(rows)
    fitted: Clusterer = model
    return fitted


def _predict(model: Clusterer, points: Rows) -> NDArray[Any]:
    labels = []
    for block in points.blocks(4096):
        # A copy, since the user's code may write to its input.
        labels.append(np.asarray(model.predict(block.to(CPU, torch.float32, copy=True).numpy())))
        if labels[-1].shape != (len(block),):
            raise ValueError(
                f"`quantizer.predict` must return one label for each row, got shape {labels[-1].shape} "
                f"for {len(block)} rows."
            )
    return np.concatenate(labels)
