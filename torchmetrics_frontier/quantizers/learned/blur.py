"""The levels of blur. Their definition is fixed, so that values compare between releases."""

import math

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.sample_sets import SampleSet
from torchmetrics_frontier.quantizers.sampling import select

#: The standard deviation of the noise in every column, in units of the real rows' radius. The last level is sharp.
DEVIATIONS = (*(2.0**-level for level in range(1, 8)), 0.0)
WEIGHTS = tuple(weight / 36 for weight in range(8, 0, -1))
#: So many distinct rows give the radius to 1% in one column, and better in more. Wide rows need fewer.
_PROBED_ROWS, _PROBED_VALUES, _ROWS_AT_ANY_WIDTH = 4096, 2**19, 512
#: An outlier is so many times as far from the median as nine rows in ten. In one normal column that is 8 deviations.
_OUTLIER = 5.0
#: So many different draws of noise are shared among the rows.
NUM_DRAWS = 2**16


def radius_of(real: SampleSet, seed: int, world: World) -> float:
    """The real samples' root-mean-square distance from their centre, without outliers. Every rank must call it."""
    width = real.layout.sample_width
    size = min(_PROBED_ROWS, max(_ROWS_AT_ANY_WIDTH, _PROBED_VALUES // width))
    sample = select({"real": real}, size, size, seed, world)

    def measure(rows: Tensor) -> float:
        offsets = rows[:, :width].double()
        offsets -= linalg.quantile(offsets[:31], 0.5)
        distances = torch.linalg.vector_norm(offsets, dim=1)
        weights = sample.weights(distances) * (distances <= _OUTLIER * linalg.quantile(distances, 0.9))
        weights /= weights.sum()
        return math.sqrt(max(0.0, float(weights @ distances.square() - (weights @ offsets).square().sum())))

    return sample.on_one_rank(measure)


def draws_of_noise(width: int, seed: int, device: torch.device) -> Tensor:
    """Standard normal rows. They are the windows of one sequence, so they take no memory and stay in the cache."""
    sequence = np.random.default_rng(seed).standard_normal(NUM_DRAWS + width - 1, np.float32)
    return torch.from_numpy(sequence).to(device).unfold(0, width, 1)
