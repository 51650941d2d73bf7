"""A class-conditional flow-matching model of Fashion-MNIST, which the tutorial trains and evaluates."""

import pytorch_lightning as pl
import torch
from torch import nn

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
