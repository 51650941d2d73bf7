"""A two-sample metric of whole arrays. It equals the class, and never runs a collective."""

from typing import Any

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.exceptions import warn
from torchmetrics_frontier._runtime.isolation import plain_float32
from torchmetrics_frontier.comparison.path import Measure
from torchmetrics_frontier.data.inputs import Feature, as_rows
from torchmetrics_frontier.functional.outputs import as_output


def value_of(measure: Measure, real: Any, fake: Any, feature: Feature | None, batch_size: int) -> Any:
    real_rows, fake_rows = as_rows(real, "real", feature, batch_size), as_rows(fake, "fake", feature, batch_size)
    device = real_rows.first.device if real_rows else CPU
    with plain_float32():
        evaluation = measure.evaluate({"real": real_rows, "fake": fake_rows.to(device)}, World(device))
    warn(evaluation.notes)
    return as_output(measure.estimate(evaluation), device)
