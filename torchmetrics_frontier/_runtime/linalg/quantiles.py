"""Centres and spreads that no few rows can move."""

from torch import Tensor


def quantile(values: Tensor, level: float) -> Tensor:
    """An order statistic along the first dimension. Unlike `median`, sorting is deterministic on CUDA."""
    return values.sort(0).values[round(level * (len(values) - 1))]


def centre_and_spread(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The median of a few rows, and half their usual largest distance from it in any column. Halves stay finite."""
    few = rows[:63]
    centre = quantile(few, 0.5)
    return centre, quantile((few / 2 - centre / 2).abs().amax(1), 0.5)
