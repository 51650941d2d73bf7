"""Adds FI, PRD and their figures to an image model's run with one callback, and shows what the model gets wrong."""

import argparse
from pathlib import Path

import pytorch_lightning as pl
from fashion_mnist import VAE, images, trained

from torchmetrics_frontier import PRD, FrontierIntegral, plotting
from torchmetrics_frontier.callbacks import FrontierCallback
from torchmetrics_frontier.extractors import ImageFeatures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dinov2", action="store_true", help="compare DINOv2 features instead of pixels")
parser.add_argument("--quick", action="store_true")
parser.add_argument("--output", type=Path, default=Path("outputs/image_callback"))
options = parser.parse_args()
train_size, val_size, epochs = (2000, 250, 2) if options.quick else (30_000, 5000, 6)

pl.seed_everything(0)
feature = ImageFeatures() if options.dinov2 else None
metrics = {"fi": FrontierIntegral(feature), "recall": PRD(feature, summary="f_beta")}
callback = FrontierCallback(lambda model, n: model.sample(n)[0], metrics)
logger = pl.loggers.CSVLogger(options.output)
model = trained(VAE(), train_size, val_size, max_epochs=epochs, callbacks=[callback], logger=logger)
print(callback.reports["val/fi"])

# A report's examples are positions, so keep the samples that you want to look at.
real, fake = images("t10k")[:val_size], model.sample(val_size)[0].detach()
metrics["fi"].update(real, real=True)
metrics["fi"].update(fake, real=False)
report = metrics["fi"].report()
plotting.plot_cells(report, real, fake)[0].savefig(f"{logger.log_dir}/figures/cells.png")
plotting.plot_extremes(report, real, fake)[0].savefig(f"{logger.log_dir}/figures/extremes.png")
print(f"Figures: {logger.log_dir}/figures")
