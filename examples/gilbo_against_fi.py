"""Trains small GANs and VAEs on Fashion-MNIST, and plots their complexity (GILBO) against their error (FI)."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pytorch_lightning as pl
import torch
from fashion_mnist import GAN, VAE, images, trained

from torchmetrics_frontier import GILBO, plotting
from torchmetrics_frontier.functional import frontier_integral

#: The latent widths, training images, epochs and pairs.
MODES = {
    "full": ((2, 4, 8, 16, 32, 64), 60_000, 20, 10_000),
    "short": ((2, 8, 32), 60_000, 3, 10_000),
    "quick": ((4,), 1000, 1, 300),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mode", choices=MODES, default="short")
parser.add_argument("--output", type=Path, default=Path("outputs/gilbo"))
options = parser.parse_args()
widths, train_size, epochs, num_pairs = MODES[options.mode]

pl.seed_everything(0)
figure, ax = plt.subplots(layout="constrained")
for build in (GAN, VAE):
    points = []
    for width in widths:
        model = trained(build(width), train_size, max_epochs=epochs)
        with torch.no_grad():
            samples, latents = model.sample(num_pairs)
        # These generators add no noise of their own, and without any their values would not compare.
        metric = GILBO(model.prior, noise=0.3, max_steps=50 if options.mode == "quick" else None)
        metric.update(samples, latents)
        report = metric.report(num_classes=10, num_train=train_size)
        error = frontier_integral(images("t10k")[:num_pairs], samples)
        points.append((report.value, float(error)))
        height = 10 if len(points) % 2 else -11  # in turn above and below, since neighbours may lie close
        ax.annotate(str(width), points[-1], (0, height), textcoords="offset points", ha="center", va="center")
        print(f"{build.__name__} with {width} latents, FI {points[-1][1]:.3f}\n{report}")
    ax.scatter(*zip(*points, strict=True), label=f"{build.__name__}, by number of latents")

for mark in report.landmarks:
    ax.axvline(mark.nats, color="grey", linestyle=":")
    ax.text(mark.nats, 1.01, mark.name, ha="center", transform=ax.get_xaxis_transform())
ax.set(xlabel="Complexity: GILBO (nats, a lower bound)", ylabel="Frontier integral (lower is better)")
ax.margins(y=0.08)
ax.legend()
figures = {
    "gilbo_against_fi": figure,
    "consistency": plotting.plot_consistency(metric.consistency(model.decoder))[0],
    "calibration": plotting.plot_calibration(metric.calibration())[0],
    "training_curve": plotting.plot_training_curve(report)[0],
}
options.output.mkdir(parents=True, exist_ok=True)
for name, figure in figures.items():
    figure.savefig(options.output / f"{name}.png")
print(f"Figures: {options.output}")
