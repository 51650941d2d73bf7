"""Frontier integrals, MAUVE, PRD and GILBO as torchmetrics."""

from torchmetrics_frontier import functional
from torchmetrics_frontier.estimation.divergences import Renyi
from torchmetrics_frontier.exceptions import FrontierWarning
from torchmetrics_frontier.metrics.frontiers import MAUVE, PRD, DivergenceFrontier, FrontierIntegral

__all__ = ["MAUVE", "PRD", "DivergenceFrontier", "FrontierIntegral", "FrontierWarning", "Renyi", "functional"]
