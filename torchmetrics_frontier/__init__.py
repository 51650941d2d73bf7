"""Frontier integrals, MAUVE, PRD, PRDC, the copy rate and GILBO as torchmetrics."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmetrics_frontier import extractors, functional, reports
    from torchmetrics_frontier._runtime.exceptions import FrontierWarning
    from torchmetrics_frontier.data.features import Features
    from torchmetrics_frontier.estimation.divergences import Renyi
    from torchmetrics_frontier.explaining.explain import explain
    from torchmetrics_frontier.metrics.copy_rate import CopyRate
    from torchmetrics_frontier.metrics.divergence_frontier import DivergenceFrontier
    from torchmetrics_frontier.metrics.frontier_integral import FrontierIntegral
    from torchmetrics_frontier.metrics.gilbo import GILBO
    from torchmetrics_frontier.metrics.mauve import MAUVE
    from torchmetrics_frontier.metrics.prd import PRD
    from torchmetrics_frontier.metrics.prdc import PRDC
    from torchmetrics_frontier.ranking.compare import compare
    from torchmetrics_frontier.ranking.runs import Runs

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
_SUBPACKAGES = ("callbacks", "extractors", "functional", "plotting", "reports")
_HOMES = {
    "CopyRate": "metrics.copy_rate",
    "DivergenceFrontier": "metrics.divergence_frontier",
    "Features": "data.features",
    "FrontierIntegral": "metrics.frontier_integral",
    "FrontierWarning": "_runtime.exceptions",
    "GILBO": "metrics.gilbo",
    "MAUVE": "metrics.mauve",
    "PRD": "metrics.prd",
    "PRDC": "metrics.prdc",
    "Renyi": "estimation.divergences",
    "Runs": "ranking.runs",
    "compare": "ranking.compare",
    "explain": "explaining.explain",
}


def __getattr__(name: str) -> Any:
    """Imports each part on first use. torchmetrics takes twice as long as torch, and the functions do without it."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBPACKAGES, *_HOMES})
