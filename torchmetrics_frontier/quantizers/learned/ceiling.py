"""Keeps models in order that can all be told from the data outright.

Their true divergences are all the highest there is. So from 90% of that on, the value says how far apart the sides lie
instead: it is at most 90% plus 3% of their distance, or the value on k-means cells if that is more.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.quantizers.learned.task import NUM_FOLDS, Task, without_each_fold

FAR = 0.9
#: The shares of the value on k-means cells and of the blurred distance. They are small, so that the ceiling lies
#: below the learned value, whose differences between far models are mostly noise. k-means has the larger one since it
#: sees any shape, and the blurred distance decides between models that it cannot tell from the data.
_OF_COARSE, _OF_BLURRED = 0.024, 0.006
#: The folds share their principal axes, so the jackknife misses the noise of those. Where one side is flat along some
#: axes, the real spread was about so many times as large.
_NOISE_OF_AXES = 3.0
#: The variances of the blurs, as shares of the total variance of the rows.
_BLURS = tuple(4.0**-power for power in range(1, 10))


@dataclass(frozen=True)
class Ceiling:
    """`blurred` is the squared Hellinger distance between Gaussians fitted to the sides, averaged over nine blurs."""

    blurred: float
    blurred_stderr: float

    @classmethod
    def fit(cls, task: Task) -> "Ceiling":
        rows = task.views.coordinates
        ones, sides = rows.new_ones(len(rows), 1), []
        for weights in (task.real, task.fake):
            squares = linalg.group_squares(rows, task.folds, NUM_FOLDS, weights)
            powers = task.sums_by_fold(ones, weights).expand_as(squares), task.sums_by_fold(rows, weights), squares
            sides.append(torch.stack(powers, 1))
        by_fold = torch.stack(sides, 2)
        whole, jackknifed = (_blurred(sums.double()) for sums in (by_fold.sum(0)[None], without_each_fold(by_fold)))
        return cls(float(whole), float(jackknifed.nan_to_num(1.0).std(correction=0)) * math.sqrt(NUM_FOLDS - 1))

    def __call__(self, coarse: Floats, highest: Floats) -> Floats:
        """For any divergence, from its values on the k-means cells and for disjoint sides."""
        return np.maximum(coarse, highest * (FAR + _OF_BLURRED * self.blurred) + _OF_COARSE * coarse)

    def noise(self) -> tuple[float, float]:
        """Its slope in the value on k-means cells, and the standard error that the blurred distance adds."""
        return _OF_COARSE, _OF_BLURRED * _NOISE_OF_AXES * self.blurred_stderr


def _blurred(sums: Tensor) -> Tensor:
    """From the sums of the powers 0 to 2, in shape (estimates, powers, sides, axes)."""
    means = sums[:, 1] / sums[:, 0]
    variances = (sums[:, 2] / sums[:, 0] - means.square()).clamp(min=0)
    squared_gaps = (means[:, 0] - means[:, 1]).square()
    total = (variances.mean(1) + squared_gaps / 4).sum(1)
    real, fake = (variances + torch.tensor(_BLURS).to(sums).outer(total)[:, :, None, None]).unbind(2)
    bhattacharyya = squared_gaps / (4 * (real + fake)) + ((real + fake).square() / (4 * real * fake)).log() / 4
    return (1 - (-bhattacharyya.sum(2)).exp()).mean(0)
