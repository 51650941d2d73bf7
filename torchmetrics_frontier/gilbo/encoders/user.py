"""The encoder that a user builds."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from torchmetrics_frontier.gilbo.encoders.heads import AnyDistribution, Head
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder
from torchmetrics_frontier.gilbo.encoders.task import Task, Tensors
from torchmetrics_frontier.gilbo.encoders.training import HalveOnPlateaus, TrainingCurve, train
from torchmetrics_frontier.gilbo.priors import Prior

#: It starts from nothing, so it needs more steps than the networks that start from the regression.
_LEARNING_RATE, _BATCH_SIZE, _DEFAULT_STEPS = 3e-3, 128, 2000


class UserEncoder(nn.Module, Encoder):
    """A user's module from samples, in the shape that they were fed, to a distribution over the latents."""

    def __init__(self, build: Callable[[], nn.Module], shape: tuple[int, ...]) -> None:
        super().__init__()
        module = build()
        if not isinstance(module, nn.Module):
            raise TypeError(f"`encoder` must return a `torch.nn.Module`, got {type(module).__name__}.")
        # A copy, in case `build` hands out one module again and again: it would remember the pairs of earlier fits.
        self.module, self.shape = copy.deepcopy(module).float(), shape

    def fit(self, task: Task) -> TrainingCurve:
        def prepare(samples: Tensor, latents: Tensor) -> Tensors:
            values = task.prior.encode(latents)
            return samples, values, task.prior.log_density(values)[:, -1]

        def score(samples: Tensor, values: Tensor, log_prior: Tensor) -> Tensor:
            return self.forward(samples).log_density(values)[:, -1] - log_prior

        optimizer = torch.optim.Adam(self.parameters(), _LEARNING_RATE, fused=True)
        optimizer.register_step_pre_hook(self._tame_gradients)
        num_steps = task.max_steps or _DEFAULT_STEPS
        return train(self, score, task.map(prepare), optimizer, HalveOnPlateaus(), num_steps, _BATCH_SIZE)

    def _tame_gradients(self, *_: Any) -> None:
        """A batch that overflows must not spoil the weights."""
        nn.utils.clip_grad_norm_(self.parameters(), 10.0, foreach=True)
        for gradient in (parameter.grad for parameter in self.parameters() if parameter.grad is not None):
            gradient.nan_to_num_(0.0, 0.0, 0.0)

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        return [("latent", self(samples))]

    def fitted_state(self) -> dict[str, Any]:
        return self.state_dict()

    def restore(self, state: dict[str, Any]) -> None:
        self.eval().load_state_dict(state)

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
