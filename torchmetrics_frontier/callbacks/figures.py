"""Draws a metric's history, and sends figures to Lightning's loggers."""

from collections.abc import Mapping
from typing import Any

import fsspec

from torchmetrics_frontier.callbacks.history import History
from torchmetrics_frontier.callbacks.strategies import is_a
from torchmetrics_frontier.plotting.canvas import offscreen_axes, offscreen_figure
from torchmetrics_frontier.plotting.samples import draw_extremes
from torchmetrics_frontier.plotting.values import plot_curves_and_coarse, plot_results


def draw(history: History, name: str, higher_is_better: bool | None, extremes: list[list[Any]]) -> dict[str, Any]:
    """The figures by the suffix of their name."""
    figures = {}
    if history.points:
        figures["history"], _ = plot_results(history.points, name, higher_is_better, offscreen_axes())
    if history.curves:
        curves = {f"step {step}": pair for step, pair in history.curves.items()}
        figures["curve"], _ = plot_curves_and_coarse(curves, offscreen_axes())
    if any(extremes):
        figures["extremes"] = offscreen_figure()
        draw_extremes(figures["extremes"], *extremes)
    return figures


def send(figures: Mapping[str, Any], step: int, trainer: Any, run_name: str) -> None:
    """A logger that takes no figures and has no folder gets one for this run under the trainer's root."""
    for name, figure in figures.items():
        file = f"{name.replace('/', '_')}_step{step}.png"
        for logger in trainer.loggers:
            if is_a(logger, "TensorBoardLogger"):
                logger.experiment.add_figure(name, figure, step)
            elif is_a(logger, "WandbLogger"):
                logger.log_image(name, [figure], step=step)
            elif is_a(logger, "MLFlowLogger"):
                logger.experiment.log_figure(logger.run_id, figure, f"figures/{file}")
            elif not is_a(logger, "DummyLogger"):
                folder = (
                    f"{logger.log_dir}/figures" if logger.log_dir else f"{trainer.default_root_dir}/figures/{run_name}"
                )
                with fsspec.open(f"{folder}/{file}", "wb") as stream:
                    figure.savefig(stream, format="png")
