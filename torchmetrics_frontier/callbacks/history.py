"""What the figures show of a metric's earlier reports, in a form that a checkpoint can hold."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve

_CURVES_KEPT = 5
_CURVE_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (FrontierCurve, MAUVECurve, PRDCurve)}


class Point(NamedTuple):
    value: float
    stderr: float


class Curves(NamedTuple):
    curve: Any
    coarse_curve: Any


@dataclass
class History:
    """By step, the values that have an error, and a few curves spread over the run, with its first and last."""

    points: dict[int, Point] = field(default_factory=dict)
    curves: dict[int, Curves] = field(default_factory=dict)

    def add(self, step: int, report: Any) -> None:
        if hasattr(report, "stderr"):
            self.points[step] = Point(float(report.value), float(report.stderr))
        if hasattr(report, "curve"):
            self.curves[step] = Curves(report.curve, report.coarse_curve)
        if len(steps := list(self.curves)) > _CURVES_KEPT:
            most_crowded = min(range(1, len(steps) - 1), key=lambda place: steps[place + 1] - steps[place - 1])
            del self.curves[steps[most_crowded]]

    def saved(self) -> dict[str, Any]:
        """Plain values and tensors, which load with `weights_only=True`."""
        return {
            "points": {step: list(point) for step, point in self.points.items()},
            "curves": {step: [[type(c).__name__, *c] for c in curves] for step, curves in self.curves.items()},
        }

    @classmethod
    def load(cls, saved: dict[str, Any]) -> History:
        return cls(
            {step: Point(*point) for step, point in saved["points"].items()},
            {
                step: Curves(*(_CURVE_TYPES[kind](*columns) for kind, *columns in curves))
                for step, curves in saved["curves"].items()
            },
        )
