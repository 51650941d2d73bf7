"""A model that has not memorized cannot tell training rows from held-out ones. Any surplus of the former is copies."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.estimation.permutation import NUM_PERMUTATIONS


class Surplus(NamedTuple):
    value: float
    stderr: float
    p_value: float


def surplus(suspects: Floats, is_train_only: NDArray[np.bool_], chances: Floats, total: float, seed: int) -> Surplus:
    """From each real row's number of `suspects` among `total` fakes, and its chance to be in the training set alone."""
    is_telling = (suspects > 0) & (chances > 0)
    suspects, is_train_only, chances = suspects[is_telling], is_train_only[is_telling], chances[is_telling]
    # A row counts for its suspects if it is a training row, and else against them, so that chance cancels.
    weights = suspects / (1 - chances)
    observed = weights @ is_train_only
    share = float(np.clip((observed - weights @ chances) / total, 0, 1))
    # Chance matches show among the held-out rows, free of any copies.
    of_chance = (weights**2 * chances)[~is_train_only].sum()
    stderr = math.sqrt(of_chance / total**2 + share * (1 - share) / total)

    kinds, sizes = np.unique(np.stack([weights, chances]), return_counts=True, axis=1)
    dealt = np.random.default_rng(seed).binomial(sizes, kinds[1], (NUM_PERMUTATIONS, len(sizes))) @ kinds[0]
    return Surplus(share, stderr, float(1 + (dealt >= observed * (1 - 1e-9)).sum()) / (1 + NUM_PERMUTATIONS))
