"""Channels and encoders for GILBO's tests."""

from torch import distributions as D
from torch import nn

from tests.helpers.kinds import normal
from torchmetrics_frontier import GILBO


class GaussianEncoder(nn.Linear):
    def __init__(self, width, latents):
        super().__init__(width, 2 * latents)

    def forward(self, samples):
        loc, log_scale = super().forward(samples).chunk(2, 1)
        return D.Normal(loc, log_scale.exp())


def fed(samples, latents, prior="normal", **options):
    metric = GILBO(prior, **options)
    metric.update(samples, latents)
    return metric


def noisy(n, dims=4):
    """Latents plus unit noise, which carry ln 2 / 2 each."""
    latents, noise = normal(2, n, dims)
    return latents + noise, latents
