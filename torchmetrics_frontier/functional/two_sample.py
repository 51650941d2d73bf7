"""A two-sample metric of whole arrays. It equals the class, and never runs a collective."""

from collections.abc import Mapping
from typing import Any

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.data.conditions import extract_conditions, with_conditions
from torchmetrics_frontier.data.groups import with_groups
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sources import as_rows
from torchmetrics_frontier.functional.alone import fit_alone
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.two_sample.measure import Measure


def read_conditions(real: Any, fake: Any, feature: Feature | None, batch_size: int) -> dict[str, Rows]:
    """By side, those that are given."""
    arguments.optional_callable("condition_feature", feature)
    given = {side: condition for side, condition in (("real", real), ("fake", fake)) if condition is not None}
    if feature is None:
        return {side: extract_conditions(condition, None, f"{side}_condition") for side, condition in given.items()}
    return {side: as_rows(condition, f"{side}_condition", feature, batch_size) for side, condition in given.items()}


def value_of(
    measure: Measure,
    real: Any,
    fake: Any,
    feature: Feature | None,
    batch_size: int,
    groups: Mapping[str, Any],
    conditions: Mapping[str, Rows] | None = None,
) -> Any:
    rows = {"real": as_rows(real, "real", feature, batch_size), "fake": as_rows(fake, "fake", feature, batch_size)}
    rows = {side: with_groups(part, groups[side], f"{side}_group") for side, part in rows.items()}
    rows |= {side: with_conditions(rows[side], part) for side, part in (conditions or {}).items()}
    device = rows["real"].device
    return as_output(measure.estimate(fit_alone(measure.evaluate, rows, device)), device)
