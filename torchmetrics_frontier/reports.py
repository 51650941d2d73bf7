"""Every type that the metrics return, for annotations and `isinstance`."""

from torchmetrics_frontier.data.layout import Description
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.explaining.findings import Finding
from torchmetrics_frontier.gilbo.diagnostics import Calibration, Consistency
from torchmetrics_frontier.gilbo.encoders.training import TrainingCurve
from torchmetrics_frontier.gilbo.report import GILBOReport, Landmark
from torchmetrics_frontier.metrics.guests import ValueReport
from torchmetrics_frontier.neighbours.prdc import PRDCReport
from torchmetrics_frontier.neighbours.report import CopyReport, Pair
from torchmetrics_frontier.ranking.table import Comparison
from torchmetrics_frontier.two_sample.classes import ClassResult
from torchmetrics_frontier.two_sample.presets import FittedQuantizer
from torchmetrics_frontier.two_sample.report import Cell, Example, FrontierIntegralReport, TwoSampleReport
from torchmetrics_frontier.two_sample.uncertainty import Difference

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
    "Finding",
    "FittedQuantizer",
    "FrontierCurve",
    "FrontierIntegralReport",
    "GILBOReport",
    "Landmark",
    "MAUVECurve",
    "PRDCReport",
    "PRDCurve",
    "Pair",
    "TrainingCurve",
    "TwoSampleReport",
    "ValueReport",
]
