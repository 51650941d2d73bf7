"""Figures. Each function returns `(figure, axes)`, and draws on `ax` if it is given one."""

from torchmetrics_frontier._runtime.exceptions import require_extra
lazy from torchmetrics_frontier.plotting.encoder import plot_calibration, plot_consistency, plot_training_curve
lazy from torchmetrics_frontier.plotting.samples import plot_cells, plot_copies, plot_extremes
lazy from torchmetrics_frontier.plotting.values import plot_by_blur, plot_classes, plot_curves

require_extra("plot", "matplotlib")

__all__ = [
    "plot_by_blur",
    "plot_calibration",
    "plot_cells",
    "plot_classes",
    "plot_consistency",
    "plot_copies",
    "plot_curves",
    "plot_extremes",
    "plot_training_curve",
]
