"""Trains a class-conditional flow on Fashion-MNIST, chooses its checkpoint by FI, and compares guidance scales.

It needs Lightning 2.6 for the averaged weights.
"""

import argparse
from pathlib import Path

import pytorch_lightning as pl
import torch
from fashion_mnist import images, labels
from torch import nn
from torch.optim.swa_utils import get_ema_avg_fn
from torch.utils.data import DataLoader, TensorDataset

from torchmetrics_frontier import PRD, Features, FrontierIntegral, compare
from torchmetrics_frontier.callbacks import FrontierCallback

COMPONENTS, WIDTH, STEPS = 32, 256, 32
NO_CLASS = 10


class Components(nn.Module):
    """Images to their leading principal components and back. The flow works in these, and is judged in them."""

    def __init__(self, train):
        super().__init__()
        self.register_buffer("mean", train.mean(0).flatten())
        self.register_buffer("axes", torch.linalg.eigh(train.flatten(1).T.cov()).eigenvectors[:, -COMPONENTS:])

    def forward(self, batch):
        return (batch.flatten(1) - self.mean) @ self.axes

    def images(self, components):
        return (components @ self.axes.T + self.mean).view(-1, 1, 28, 28)


class Flow(pl.LightningModule):
    """It knows of no metric."""

    def __init__(self, components):
        super().__init__()
        self.components, self.classes = components, nn.Embedding(NO_CLASS + 1, WIDTH)
        self.first = nn.Linear(COMPONENTS + 1, WIDTH)
        hidden = [layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.SiLU())]
        self.rest = nn.Sequential(nn.SiLU(), *hidden, nn.Linear(WIDTH, COMPONENTS))

    def forward(self, points, time, classes):
        return self.rest(self.first(torch.cat([points, 4 * time], 1)) + self.classes(classes))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 2e-3, fused=True)

    def training_step(self, batch, _):
        data, classes = self.components(batch[0]), batch[1]
        noise, time = torch.randn_like(data), torch.rand_like(data[:, :1])
        classes = classes.masked_fill(torch.rand_like(time[:, 0]) < 0.1, NO_CLASS)
        return (self(noise.lerp(data, time), time, classes) - (data - noise)).square().mean()

    def validation_step(self, batch, _):
        """Lightning validates only models that have this method."""

    @torch.no_grad()
    def sample(self, classes, guidance=1.0):
        """With `guidance` 0 it ignores the classes, and above 1 it exaggerates them."""
        points = torch.randn(len(classes), COMPONENTS, device=self.device)
        for step in range(STEPS):
            time = torch.full_like(points[:, :1], step / STEPS)
            unguided, guided = (self(points, time, c) for c in (torch.full_like(classes, NO_CLASS), classes))
            points += unguided.lerp(guided, guidance) / STEPS
        return self.components.images(points)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("outputs/guided_flow"))
    options = parser.parse_args()
    train_size, size, epochs = (2000, 300, 4) if options.quick else (60_000, 5000, 40)

    pl.seed_everything(0)
    train = TensorDataset(images("train")[:train_size], labels("train")[:train_size])
    held_out = TensorDataset(images("t10k"), labels("t10k"))
    # One half chooses the checkpoint, so the final numbers come from the other.
    validation, (test_images, test_classes) = TensorDataset(*held_out[:size]), held_out[-size:]
    model = Flow(Components(train.tensors[0]))

    frontier = FrontierCallback(
        Flow.sample,
        feature=model.components,
        condition=lambda batch: batch[1],
        every_n_epochs=2 if options.quick else 5,
    )
    checkpoint = pl.callbacks.ModelCheckpoint(monitor="val/fi")
    trainer = pl.Trainer(
        devices=1,
        max_epochs=epochs,
        callbacks=[pl.callbacks.WeightAveraging(avg_fn=get_ema_avg_fn(0.995)), frontier, checkpoint],
        logger=pl.loggers.CSVLogger(options.output),
        log_every_n_steps=8,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(train, 256, shuffle=True), DataLoader(validation, 1000))
    print(f"Best checkpoint, with FI {checkpoint.best_model_score:.3f}: {checkpoint.best_model_path}\n")

    best = Flow.load_from_checkpoint(checkpoint.best_model_path, "cpu", components=model.components)

    def samples(guidance):
        torch.manual_seed(1)  # the same latents for each scale make their differences sharper
        return best.sample(test_classes, guidance)

    table = compare(
        Features.extract(test_images, best.components),
        {f"guidance {scale}": samples(scale) for scale in (0.0, 0.8, 1.0, 1.2, 1.5, 3.0)},
        feature=best.components,
        metrics=[FrontierIntegral(), PRD()],
    )
    print(table)
    print("\nguidance 1.0 minus guidance 1.2:", table.difference("guidance 1.0", "guidance 1.2"))
    table.plot()[0].savefig(options.output / "guidance.png")
    print(f"Figures: {options.output / 'guidance.png'} and {trainer.log_dir}/figures")


if __name__ == "__main__":
    main()
