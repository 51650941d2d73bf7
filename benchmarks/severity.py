"""Whether the value says how bad a fault is, beside the Fréchet distance (FD) of the same rows."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import stats

from benchmarks import cases, ladders, speed
from benchmarks.accuracy import report
from benchmarks.measuring import row, table
from torchmetrics_frontier import plotting


def print_table(title: str, real: np.ndarray, fakes: dict[str, np.ndarray]) -> None:
    table(title, "FD", "value", "sharp", "coarse")
    pairs = []
    for name, fake in fakes.items():
        found, distance = report((real, fake)), speed.fid(torch.from_numpy(real), torch.from_numpy(fake))
        pairs.append((found.value, found.sharp, found.coarse, distance))
        row(name, f"{distance:,.{2 if distance < 50 else 0}f}", *(f"{value:.3f}" for value in pairs[-1][:3]))
    *values, distances = np.transpose(pairs)
    row("rank correlation with FD", "", *(f"{stats.spearmanr(own, distances)[0]:.2f}" for own in values))


def draw_readings(real: np.ndarray, fakes: dict[str, np.ndarray], file: Path) -> None:
    """The guide's picture: samples of three faults, their levels of blur, and their three readings."""
    reports = {name: report((real, fakes[name])) for name in ("noise of 0.03", "6 components", "trousers only")}
    mosaic = [[name, "levels", "readings"] for name in ("real", *reports)]
    figure, axes = plt.subplot_mosaic(mosaic, figsize=(12, 3.8), layout="constrained", width_ratios=(2, 3.3, 2.7))
    for name, rows in {"real": real, **{name: fakes[name] for name in reports}}.items():
        axes[name].imshow(np.hstack(rows[:5].reshape(5, 14, 14)), cmap="gray", vmin=0, vmax=1)
        axes[name].set(title=name, xticks=[], yticks=[])
    plotting.plot_by_blur(reports, axes["levels"])
    for place, found in enumerate(reports.values()):
        bars = axes["readings"].bar(np.arange(3) + 0.28 * (place - 1), (found.value, found.sharp, found.coarse), 0.26)
        axes["readings"].bar_label(bars, fmt="%.2f", fontsize=8)
    axes["readings"].set_xticks(range(3), ("value", "sharp", "coarse"))
    figure.savefig(file, dpi=90)


if __name__ == "__main__":
    faults = ladders.pixel_faults()
    draw_readings(*faults, Path(__file__).parents[1] / "docs/figures/readings.png")
    print_table("Fashion-MNIST", *faults)
    if cases.CIFAR_FEATURES:
        sets = cases.cifar_features()
        print_table("CIFAR-10", sets.pop("real"), sets)
