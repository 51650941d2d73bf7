"""The level of the test between models that have several training seeds."""

from unittest import mock

import numpy as np
import pytest
import torch

from tests.helpers.kinds import normal
from torchmetrics_frontier import Runs, compare


@pytest.mark.parametrize("spread", [0, 0.1])
def test_equal_models_with_several_seeds_are_seldom_told_apart(spread):
    """For labels the cells are fixed, so many draws are quick. The reference's noise favours one of the two."""
    p_values = []
    for seed in range(600):
        real, *latents = normal(7, 1000, seed=seed)
        shifts = (0.5 + spread * normal(6, seed=1000 + seed)) * torch.tensor([1, 1, 1, -1, -1, -1])
        runs = [(z + shift).round().long() for z, shift in zip(latents, shifts, strict=True)]
        with mock.patch("torchmetrics_frontier.two_sample.findings._test", return_value=1.0):
            table = compare(real.round().long(), {"a": Runs(*runs[:3]), "b": Runs(*runs[3:])})
        p_values.append(table.difference("a", "b").p_value)
    assert 0.02 < np.mean(np.array(p_values) <= 0.05) < 0.08
