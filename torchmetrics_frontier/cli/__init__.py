"""The command line."""

from torchmetrics_frontier.cli.commands import main

__all__ = ["main"]
