"""Images and texts to rows, through pretrained models. These need the `models` extra."""

from torchmetrics_frontier.extractors.images import ImageFeatures
from torchmetrics_frontier.extractors.text import TextFeatures

__all__ = ["ImageFeatures", "TextFeatures"]
