"""Trains a small VAE on scikit-learn's digits, and chooses its checkpoint by the frontier integral of raw pixels."""

import argparse
from pathlib import Path

import pytorch_lightning as pl
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader

from torchmetrics_frontier import GILBO, DivergenceFrontier, FrontierIntegral

LATENTS = 8


class VAE(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.SiLU(), nn.Linear(128, 2 * LATENTS))
        self.decoder = nn.Sequential(nn.Linear(LATENTS, 128), nn.SiLU(), nn.Linear(128, 64), nn.Sigmoid())
        self.fi = FrontierIntegral()
        self.frontier = DivergenceFrontier(summary="midpoint")
        self.gilbo = GILBO("normal", max_steps=100)
        self.reports = {}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)

    def training_step(self, images, _):
        mean, log_scale = self.encoder(images).chunk(2, 1)
        decoded = self.decoder(mean + log_scale.exp() * torch.randn_like(mean))
        kl = (mean.square() + (2 * log_scale).exp() - 1) / 2 - log_scale
        return (10 * (decoded - images).square().sum() + kl.sum()) / len(images)

    def on_validation_start(self):
        # Each rank needs latents of its own. The same ones each epoch make epochs easier to compare.
        self.rng = torch.Generator(self.device).manual_seed(1 + self.global_rank)

    def validation_step(self, images, _):
        latents = torch.randn(len(images), LATENTS, generator=self.rng, device=self.device)
        generated = self.decoder(latents)
        for metric in (self.fi, self.frontier):
            metric.update(images, real=True)
            metric.update(generated, real=False)
        self.gilbo.update(generated, latents)
        self.log_dict({"val/fi": self.fi, "val/jensen_shannon": self.frontier, "val/gilbo": self.gilbo})

    def on_validation_epoch_end(self):
        # Lightning resets the metrics after this hook. Every rank must ask for the report.
        if not self.trainer.sanity_checking:
            report = self.reports[f"epoch {self.current_epoch}"] = self.fi.report()
            values = f"FI {report.value:.3f} (sharp {report.sharp:.3f}), GILBO {self.gilbo.compute():.1f} nats"
            self.print(f"epoch {self.current_epoch:3}: {values}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1, help="the number of processes")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--output", type=Path, default=Path("outputs/digits"))
    options = parser.parse_args()

    pl.seed_everything(0)
    digits = torch.tensor(load_digits().data / 16, dtype=torch.float32)[torch.randperm(1797)]
    model, checkpoint = VAE(), pl.callbacks.ModelCheckpoint(monitor="val/fi")
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=options.devices,
        max_epochs=options.epochs,
        check_val_every_n_epoch=max(1, options.epochs // 10),
        callbacks=[checkpoint],
        logger=pl.loggers.CSVLogger(options.output),
        log_every_n_steps=5,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(digits[600:], 64, shuffle=True), DataLoader(digits[:600], 100))

    if trainer.is_global_zero:
        print(f"\nBest checkpoint: {checkpoint.best_model_path}")
        print(min(model.reports.values(), key=lambda report: report.value))
        figure, _ = model.frontier.plot_curve(dict(list(model.reports.items())[::3]))
        figure.savefig(options.output / "frontier.png")
        print(f"Figure: {options.output / 'frontier.png'}")
    trainer.strategy.barrier()  # the processes leave together


if __name__ == "__main__":
    main()
