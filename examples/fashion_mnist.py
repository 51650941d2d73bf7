"""Fashion-MNIST with a small VAE and a small GAN. Neither model knows of any metric.

The data comes from Debian's `dataset-fashion-mnist`, or from the idx files in the folder `$FASHION_MNIST`.
"""

import gzip
import os
from itertools import pairwise
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy, softplus
from torch.utils.data import DataLoader


def content(name, header):
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    return torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8, offset=header)


def images(split):
    """The "train" or "t10k" images, in shape (n, 1, 28, 28) and in [0, 1]."""
    return content(f"{split}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255


def labels(split):
    return content(f"{split}-labels-idx1-ubyte.gz", 8).long()


def trained(model, train_size=60_000, **trainer_options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = pl.Trainer(devices=1, **quiet | trainer_options)
    trainer.fit(model, DataLoader(images("train")[:train_size], 128, shuffle=True))
    return model


def perceptron(*widths):
    layers = [module for pair in pairwise(widths) for module in (nn.Linear(*pair), nn.LeakyReLU(0.2))]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


class Generative(pl.LightningModule):
    def __init__(self, latents):
        super().__init__()
        self.latents = latents
        self.decoder = nn.Sequential(perceptron(latents, 256, 512, 784), nn.Sigmoid(), nn.Unflatten(1, (1, 28, 28)))

    def sample(self, n):
        """Images and their latents."""
        latents = torch.empty(n, self.latents, device=self.device)
        latents = latents.normal_() if self.prior == "normal" else latents.uniform_(-1, 1)
        return self.decoder(latents), latents


class VAE(Generative):
    prior = "normal"

    def __init__(self, latents=16):
        super().__init__(latents)
        self.encoder = perceptron(784, 256, 2 * latents)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-3, fused=True)

    def training_step(self, batch, _):
        mean, log_variance = self.encoder(batch).chunk(2, 1)
        decoded = self.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean))
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return (binary_cross_entropy(decoded, batch, reduction="sum") + kl) / len(batch)


class GAN(Generative):
    prior = "uniform"

    def __init__(self, latents=64):
        super().__init__(latents)
        self.critic = perceptron(784, 256, 1)
        self.automatic_optimization = False

    def configure_optimizers(self):
        return [
            torch.optim.Adam(net.parameters(), 5e-4, (0.5, 0.999), fused=True) for net in (self.critic, self.decoder)
        ]

    def training_step(self, batch, _):
        real, fake = 2 * batch - 1, 2 * self.sample(len(batch))[0] - 1
        for_critic, for_decoder = self.optimizers()
        self.descend(for_critic, softplus(-self.critic(real)) + softplus(self.critic(fake.detach())))
        self.descend(for_decoder, softplus(-self.critic(fake)))

    def descend(self, optimizer, losses):
        optimizer.zero_grad()
        self.manual_backward(losses.mean())
        optimizer.step()
