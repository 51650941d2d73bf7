"""Runs a fit in this process alone, as the functions do."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU, working_device
from torchmetrics_frontier._runtime.exceptions import Outcome, warn
from torchmetrics_frontier._runtime.isolation import plain_float32
from torchmetrics_frontier.data.rows import Rows

Fit = TypeVar("Fit", bound=Outcome)


def fit_alone(fit: Callable[[Mapping[str, Rows], World], Fit], rows: Mapping[str, Rows]) -> tuple[Fit, torch.device]:
    """Also returns the device of the first rows, where the result belongs."""
    first = next(iter(rows.values()))
    device = first.first.device if first else CPU
    world = World(working_device(device))
    with plain_float32():
        outcome = fit({name: part.to(world.device) for name, part in rows.items()}, world)
    warn(outcome.notes)
    return outcome, device
