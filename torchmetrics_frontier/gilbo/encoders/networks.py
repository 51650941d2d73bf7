"""Encoders that are one network: the paper's, or a user's."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Uniform

from torchmetrics_frontier.gilbo.encoders.heads import AnyDistribution, BetaOfLevels, Head, diagonal_normal
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder
from torchmetrics_frontier.gilbo.encoders.training import Task, Tensors, TrainingCurve, train
from torchmetrics_frontier.gilbo.priors import Prior


class ModuleEncoder(nn.Module, Encoder):
    """A network from flattened samples to a head in the chart `chart`."""

    chart: str
    learning_rate: float

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        return [(self.chart, self(samples))]

    def fitted_state(self) -> dict[str, Any]:
        return self.state_dict()

    def restore(self, state: dict[str, Any]) -> None:
        self.eval().load_state_dict(state)

    def fit(self, task: Task) -> TrainingCurve:
        chart = task.prior.charts[self.chart]

        def prepare(samples: Tensor, latents: Tensor) -> Tensors:
            values = chart.encode(latents)
            return samples, values, chart.log_density(values)[:, -1]

        return train(
            self,
            lambda samples, values, log_prior: self(samples).log_density(values)[:, -1] - log_prior,
            task.batches(prepare(*task.train), prepare),
            prepare(*task.validation),
            torch.optim.Adam(self.parameters(), self.learning_rate, fused=True),
            task,
        )


class ConvEncoder(ModuleEncoder):
    """After the encoder of Alemi and Fischer 2018: two strided convolutions and a hidden layer of 1,024 units.

    The head is Beta for a uniform prior and Gaussian for any other.
    """

    learning_rate = 4e-4
    low: Tensor
    high: Tensor

    def __init__(self, shape: tuple[int, ...], prior: Prior) -> None:
        super().__init__()
        if len(shape) not in (2, 3) or min(shape[-2:]) < 4:
            raise ValueError(
                f"`encoder='conv'` takes images of shape (n, C, H, W) or (n, H, W) of at least 4 × 4, got samples of "
                f"shape {shape}."
            )
        self.shape = (math.prod(shape[:-2]), *shape[-2:])
        self.chart = prior.fitting_charts[-1]
        self.is_beta = isinstance(prior.distribution, Uniform)
        dims = prior.charts[self.chart].encode(prior.sample(1)).shape[1]
        self.layers = nn.Sequential(
            nn.Conv2d(self.shape[0], 64, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(64, 128, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(128 * (shape[-2] // 4) * (shape[-1] // 4), 1024),
            nn.LeakyReLU(0.2),
            nn.Linear(1024, 2 * dims),
        )
        self.register_buffer("low", torch.zeros(()))
        self.register_buffer("high", torch.ones(()))

    def fit(self, task: Task) -> TrainingCurve:
        # The paper's images lie in [0, 1]. Others are brought there by the range of a typical sample.
        self.low, high = task.train.samples.amin(1).median(), task.train.samples.amax(1).median()
        self.high = torch.where(high > self.low, high, self.low + 1)
        return super().fit(task)

    def forward(self, samples: Tensor) -> Head:
        images = ((samples - self.low) / (self.high - self.low)).clamp(-5, 5).view(-1, *self.shape)
        first, second = self.layers(images).chunk(2, 1)
        if self.is_beta:
            # Zero outputs give the prior. Were it the limit of a softplus, training would settle there for good.
            return BetaOfLevels(first.clamp(-3, 9).exp(), second.clamp(-3, 9).exp())
        return diagonal_normal(first, nn.functional.softplus(second) + 1e-4)


class UserEncoder(ModuleEncoder):
    """A user's module from samples, in the shape that they were fed, to a distribution over the latents."""

    chart = "latent"
    learning_rate = 3e-3

    def __init__(self, build: Callable[[], nn.Module], shape: tuple[int, ...]) -> None:
        super().__init__()
        module = build()
        if not isinstance(module, nn.Module):
            raise TypeError(f"`encoder` must return a `torch.nn.Module`, got {type(module).__name__}.")
        # A copy, in case `build` hands out one module again and again: it would remember the pairs of earlier fits.
        self.module, self.shape = copy.deepcopy(module).float(), shape

    def forward(self, samples: Tensor) -> Head:
        # A sample that overflows the module gets no density from it, instead of an error that ends the run.
        validates = Distribution._validate_args
        Distribution.set_default_validate_args(False)
        try:
            distribution = self.module(samples.view(-1, *self.shape))
        finally:
            Distribution.set_default_validate_args(validates)
        if not isinstance(distribution, Distribution):
            raise TypeError(f"The encoder must return a `Distribution`, got {type(distribution).__name__}.")
        return AnyDistribution(distribution)
