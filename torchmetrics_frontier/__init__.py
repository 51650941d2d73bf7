"""Frontier integrals, MAUVE, PRD and GILBO as torchmetrics."""

import importlib
from types import ModuleType

from torchmetrics_frontier import extractors, functional
from torchmetrics_frontier.estimation.divergences import Renyi
from torchmetrics_frontier.exceptions import FrontierWarning
from torchmetrics_frontier.metrics.frontiers import MAUVE, PRD, DivergenceFrontier, FrontierIntegral
from torchmetrics_frontier.metrics.gilbo import GILBO

__all__ = [
    "GILBO",
    "MAUVE",
    "PRD",
    "DivergenceFrontier",
    "FrontierIntegral",
    "FrontierWarning",
    "Renyi",
    "extractors",
    "functional",
]


def __getattr__(name: str) -> ModuleType:
    """Load Lightning and matplotlib only once they are needed."""
    if name in ("callbacks", "plotting"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
