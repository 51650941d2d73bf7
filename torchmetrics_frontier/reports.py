"""Every type that the metrics return, for annotations and `isinstance`."""

from torchmetrics_frontier.comparison.report import Cell, Example, FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.information.diagnostics import Calibration, Consistency
from torchmetrics_frontier.information.encoders.training import TrainingCurve
from torchmetrics_frontier.information.report import GILBOReport, Landmark
from torchmetrics_frontier.quantization.protocol import FittedQuantizer

__all__ = [
    "Calibration",
    "Cell",
    "Consistency",
    "Example",
    "FittedQuantizer",
    "FrontierCurve",
    "FrontierIntegralReport",
    "GILBOReport",
    "Landmark",
    "MAUVECurve",
    "PRDCurve",
    "TrainingCurve",
    "TwoSampleReport",
]
