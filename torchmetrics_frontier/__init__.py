"""Frontier integrals, MAUVE, PRD, the copy rate and GILBO as torchmetrics."""

import importlib
from types import ModuleType

from torchmetrics_frontier import extractors, functional, reports
from torchmetrics_frontier._runtime.exceptions import FrontierWarning
from torchmetrics_frontier.data.features import Features
from torchmetrics_frontier.estimation.divergences import Renyi
from torchmetrics_frontier.metrics.copy_rate import CopyRate
from torchmetrics_frontier.metrics.divergence_frontier import DivergenceFrontier
from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
from torchmetrics_frontier.metrics.gilbo import GILBO
from torchmetrics_frontier.metrics.mauve import MAUVE
from torchmetrics_frontier.metrics.prd import PRD
from torchmetrics_frontier.ranking.compare import compare

__version__ = "0.2.0"
__all__ = [
    "GILBO",
    "MAUVE",
    "PRD",
    "CopyRate",
    "DivergenceFrontier",
    "Features",
    "FrontierIntegral",
    "FrontierWarning",
    "Renyi",
    "compare",
    "extractors",
    "functional",
    "reports",
]


def __getattr__(name: str) -> ModuleType:
    """Load Lightning and matplotlib only once they are needed."""
    if name in ("callbacks", "plotting"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
