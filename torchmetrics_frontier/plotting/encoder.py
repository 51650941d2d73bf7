"""The checks of GILBO's encoder."""

from typing import Any

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchmetrics_frontier.gilbo.diagnostics import Calibration, Consistency
from torchmetrics_frontier.gilbo.report import GILBOReport
from torchmetrics_frontier.plotting.canvas import Plot, axes_or_new
from torchmetrics_frontier.plotting.samples import gallery


def plot_training_curve(report: GILBOReport, ax: Axes | None = None) -> Plot:
    """The encoder network's validation score during training, and the final bound."""
    ax = axes_or_new(ax)
    ax.plot(report.training_curve.steps, report.training_curve.scores, marker=".", label="network, validation pairs")
    ax.axhline(report.value, color="black", linestyle="--", label="GILBO, scored pairs")
    ax.set(xlabel="Step", ylabel="Nats")
    ax.legend()
    return ax.figure, ax


def plot_calibration(calibration: Calibration, ax: Axes | None = None) -> Plot:
    """Observed against nominal coverage. Below the diagonal, the encoder is too sure."""
    ax = axes_or_new(ax)
    ax.plot([0, 1], [0, 1], color="black", linestyle="--", label="calibrated")
    ax.plot(calibration.nominal.cpu(), calibration.observed.cpu(), marker=".", label="encoder")
    ax.set(xlabel="Probability of the encoder's region", ylabel="Share of true latents inside it")
    ax.legend()
    return ax.figure, ax


def plot_consistency(consistency: Consistency) -> tuple[Figure, Any]:
    """Samples above their regenerations, from the least to the most changed, and the distribution of the change."""
    divergences = consistency.symmetrized_kl.cpu()
    shown = divergences.argsort()[torch.linspace(0, len(divergences) - 1, 8).long()].tolist()
    figure = plt.figure(figsize=(10, 5.5), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    rows = ("generated", consistency.samples), ("regenerated", consistency.regenerated)
    samples_axes = gallery(top, [(label, [samples[i] for i in shown]) for label, samples in rows])
    for ax, index in zip(samples_axes[0], shown, strict=False):
        ax.set_title(f"KL {divergences[index]:.1f}", fontsize=9)
    ax = bottom.subplots()
    ax.hist(divergences.numpy(), bins=30)
    ax.set(xlabel="Symmetrized KL between the two encodings (nats)", ylabel="Samples")
    return figure, (samples_axes, ax)
