"""Images and texts to rows through pretrained models, with the `models` extra, and tables with the `tables` extra."""

from torchmetrics_frontier.extractors.images import ImageFeatures
from torchmetrics_frontier.extractors.tables import TableFeatures
from torchmetrics_frontier.extractors.text import TextFeatures

__all__ = ["ImageFeatures", "TableFeatures", "TextFeatures"]
