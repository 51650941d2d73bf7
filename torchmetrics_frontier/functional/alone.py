"""Runs a fit in this process alone, as the functions do."""

from collections.abc import Callable, Mapping

import torch

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import working_device
from torchmetrics_frontier._runtime.exceptions import Fit, warn
from torchmetrics_frontier._runtime.isolation import plain_float32
from torchmetrics_frontier.data.rows import Rows


def fit_alone(fit: Callable[[Mapping[str, Rows], World], Fit], rows: Mapping[str, Rows], device: torch.device) -> Fit:
    world = World(working_device(device))
    with plain_float32():
        outcome = fit({name: part.to(world.device) for name, part in rows.items()}, world)
    warn(outcome.notes)
    return outcome
