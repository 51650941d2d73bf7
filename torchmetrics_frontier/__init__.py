"""Frontier integrals, MAUVE, PRD, PRDC, the copy rate and GILBO as torchmetrics."""

# torchmetrics takes twice as long to import as torch, and the functions do without it.
lazy from torchmetrics_frontier import callbacks as callbacks
lazy from torchmetrics_frontier import extractors, functional, reports
lazy from torchmetrics_frontier import plotting as plotting
lazy from torchmetrics_frontier._runtime.exceptions import FrontierWarning
lazy from torchmetrics_frontier.data.features import Features
lazy from torchmetrics_frontier.estimation.divergences import Renyi
lazy from torchmetrics_frontier.explaining.explain import explain
lazy from torchmetrics_frontier.metrics.copy_rate import CopyRate
lazy from torchmetrics_frontier.metrics.divergence_frontier import DivergenceFrontier
lazy from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
lazy from torchmetrics_frontier.metrics.gilbo import GILBO
lazy from torchmetrics_frontier.metrics.mauve import MAUVE
lazy from torchmetrics_frontier.metrics.prd import PRD
lazy from torchmetrics_frontier.metrics.prdc import PRDC
lazy from torchmetrics_frontier.ranking.compare import compare
lazy from torchmetrics_frontier.ranking.runs import Runs

__version__ = "0.3.0"
__all__ = [
    "GILBO",
    "MAUVE",
    "PRD",
    "PRDC",
    "CopyRate",
    "DivergenceFrontier",
    "Features",
    "FrontierIntegral",
    "FrontierWarning",
    "Renyi",
    "Runs",
    "compare",
    "explain",
    "extractors",
    "functional",
    "reports",
]
