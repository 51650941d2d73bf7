"""What an encoder is, and the final e(z|x): a mixture of its fitted heads and the prior itself."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier.gilbo.encoders.heads import Head
from torchmetrics_frontier.gilbo.encoders.task import Task, Tensors, in_blocks
from torchmetrics_frontier.gilbo.encoders.training import TrainingCurve
from torchmetrics_frontier.gilbo.priors import Prior

#: The least weight of the prior. No pair can score below its logarithm, −6.9.
_PRIOR_WEIGHT = 1e-3
_NEGLIGIBLE = 1e-4
#: In nats. It is well below what float32 holds, so that no encoder can gain from the rounding of its latents.
_MOST_PER_LATENT = 10.0


class Encoder(ABC):
    """One rank fits it. Each builds another and loads the state, since a user's module may not pickle."""

    @abstractmethod
    def fit(self, task: Task) -> TrainingCurve: ...

    @abstractmethod
    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        """Distributions of the latents given `samples`, each with the name of its chart."""

    def fitted_state(self) -> dict[str, Any]:
        return vars(self)

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass(frozen=True)
class Posterior:
    """e(·|x) for a batch of samples. The first weight is the prior's."""

    heads: list[tuple[str, Head]]
    log_weights: Tensor
    prior: Prior
    count: int

    def log_ratio(self, latents: Tensor) -> Tensor:
        """The running log e(z|x) − log p(z), in shape (n, d). Columns before the last are NaN where unknown."""
        return (_log_ratios(self.heads, self.prior, latents) + self.log_weights[:, None, None]).logsumexp(0)

    def sample(self) -> Tensor:
        draws = [self.prior.charts[name].decode(head.sample().nan_to_num()) for name, head in self.heads]
        component = torch.multinomial(self.log_weights.exp(), self.count, replacement=True)
        return torch.stack([self.prior.sample(self.count), *draws]).take_along_dim(component[None, :, None], 0)[0]


def _log_ratios(heads: list[tuple[str, Head]], prior: Prior, latents: Tensor) -> Tensor:
    """The running log-ratio of the prior and each head, in shape (components, n, d)."""
    ratios = [torch.zeros_like(latents)]
    for name, head in heads:
        chart = prior.charts[name]
        values = chart.encode(latents)
        ratio = head.log_density(values) - chart.log_density(values)
        # A head that fails on a pair gives it no density, which keeps the bound valid.
        ratio = torch.where(ratio[:, -1:].isfinite(), ratio, -math.inf)
        ratios.append(torch.nn.functional.pad(ratio, (latents.shape[1] - values.shape[1], 0), value=math.nan))
    return torch.stack(ratios)


def fit_mixture(encoder: Encoder, validation: Tensors, prior: Prior) -> tuple[Tensor, float, float]:
    """The log-weights that suit the validation pairs best, by expectation-maximization, a ceiling and their score.

    Capping scores can only lower the bound. It keeps one latent far in the prior's tail from inflating the mean.
    """
    ratios = torch.cat(
        [_log_ratios(encoder.heads(x, prior), prior, z)[:, :, -1].T for x, z in in_blocks(validation, 256)]
    )
    weights = torch.full_like(ratios[0], 1 / ratios.shape[1])
    for _ in range(30):
        weights = (1 - _PRIOR_WEIGHT) * (ratios + weights.log()).softmax(1).mean(0)
        weights[0] += _PRIOR_WEIGHT
    weights[1:] *= weights[1:] > _NEGLIGIBLE  # such a head would only cost time
    weights /= weights.sum()
    scores = (ratios + weights.log()).logsumexp(1)
    ceiling = min(float(scores.max() - math.log(_PRIOR_WEIGHT)), _MOST_PER_LATENT * prior.dims)
    return weights.log(), ceiling, float(scores.clamp(max=ceiling).mean())
