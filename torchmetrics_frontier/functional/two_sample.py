"""A two-sample metric of whole arrays. It equals the class, and never runs a collective."""

from typing import Any

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU, working_device
from torchmetrics_frontier._runtime.exceptions import warn
from torchmetrics_frontier._runtime.isolation import plain_float32
from torchmetrics_frontier.comparison.path import Measure
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.sources import as_rows
from torchmetrics_frontier.functional.outputs import as_output


def value_of(measure: Measure, real: Any, fake: Any, feature: Feature | None, batch_size: int) -> Any:
    rows = {"real": as_rows(real, "real", feature, batch_size), "fake": as_rows(fake, "fake", feature, batch_size)}
    device = rows["real"].first.device if rows["real"] else CPU
    world = World(working_device(device))
    with plain_float32():
        evaluation = measure.evaluate({side: part.to(world.device) for side, part in rows.items()}, world)
    warn(evaluation.notes)
    return as_output(measure.estimate(evaluation), device)
