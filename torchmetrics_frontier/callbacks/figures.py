"""Draws a metric's reports over a run, and sends the figures to Lightning's loggers."""

import math
from collections.abc import Mapping
from typing import Any

import fsspec

from torchmetrics_frontier import plotting

_CURVES_SHOWN = 5


def log_figures(trainer: Any, key: str, history: Mapping[int, Any], higher_is_better: bool | None) -> None:
    """`history` holds the reports by step, the current one last."""
    figures, latest = {}, history[trainer.global_step]
    if hasattr(latest, "stderr"):
        figures["history"] = plotting.plot_results(history, key, higher_is_better, plotting.offscreen_axes())[0]
    if hasattr(latest, "curve"):
        steps = list(history)[:: -math.ceil(len(history) / _CURVES_SHOWN)][::-1]
        curves = {f"step {step}": history[step] for step in steps}
        figures["curve"], ax = plotting.plot_curves(curves, plotting.offscreen_axes())
        if not all(report.curve[0].equal(report.coarse_curve[0]) for report in curves.values()):
            ax.set_prop_cycle(None)  # the same colours again
            plotting.plot_curves(curves, ax, coarse=True)
            ax.legend(ax.lines[: len(curves)], list(curves), title="dashed: k-means cells")
    for logger in trainer.loggers:
        for kind, figure in figures.items():
            _send(logger, f"{key}_{kind}", figure, trainer)


def _send(logger: Any, name: str, figure: Any, trainer: Any) -> None:
    # By name, since each namespace has logger classes of its own.
    kinds, step = {kind.__name__ for kind in type(logger).__mro__}, trainer.global_step
    file = f"figures/{name.replace('/', '_')}_step{step}.png"
    if "TensorBoardLogger" in kinds:
        logger.experiment.add_figure(name, figure, step)
    elif "WandbLogger" in kinds:
        logger.log_image(name, [figure], step=step)
    elif "MLFlowLogger" in kinds:
        logger.experiment.log_figure(logger.run_id, figure, file)
    else:
        with fsspec.open(f"{logger.log_dir or trainer.default_root_dir}/{file}", "wb") as stream:
            figure.savefig(stream, format="png")
