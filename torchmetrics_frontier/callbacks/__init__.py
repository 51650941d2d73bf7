"""The only user of Lightning."""

from torchmetrics_frontier.callbacks.frontier import FrontierCallback

__all__ = ["FrontierCallback"]
