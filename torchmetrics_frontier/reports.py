"""Every type that the metrics return, for annotations and `isinstance`."""

from torchmetrics_frontier.comparison.classes import ClassResult
from torchmetrics_frontier.comparison.copies.report import CopyReport, Pair
from torchmetrics_frontier.comparison.report import Cell, Example, FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.comparison.uncertainty import Difference
from torchmetrics_frontier.data.description import Description
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.information.diagnostics import Calibration, Consistency
from torchmetrics_frontier.information.encoders.training import TrainingCurve
from torchmetrics_frontier.information.report import GILBOReport, Landmark
from torchmetrics_frontier.quantization.protocol import FittedQuantizer
from torchmetrics_frontier.ranking.table import Comparison

__all__ = [
    "Calibration",
    "Cell",
    "ClassResult",
    "Comparison",
    "Consistency",
    "CopyReport",
    "Description",
    "Difference",
    "Example",
    "FittedQuantizer",
    "FrontierCurve",
    "FrontierIntegralReport",
    "GILBOReport",
    "Landmark",
    "MAUVECurve",
    "PRDCurve",
    "Pair",
    "TrainingCurve",
    "TwoSampleReport",
]
