"""Distributions over a chart's coordinates, one for each sample of a batch."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.distributions import Chi2, Distribution, Independent

from torchmetrics_frontier.gilbo.priors import total_only


class Head(Protocol):
    def log_density(self, values: Tensor) -> Tensor:
        """The running log-density of shape (n, d): column j is that of the first j + 1 coordinates.

        The last column is the usual `log_prob`. The steps between columns split it by the chain rule.
        """

    def sample(self) -> Tensor: ...


@dataclass(frozen=True)
class StudentT:
    """The multivariate t of r = (v − loc) @ mixing · exp(log_sharpness): p(r) ∝ (1 + |r|²/ν)^(−(ν + d)/2).

    Its heavy tails keep a stray pair from costing thousands of nats. `mixing` is upper triangular with a diagonal of
    ones, or `None` for uncorrelated coordinates.
    """

    loc: Tensor
    mixing: Tensor | None
    log_sharpness: Tensor
    dof: float

    def whiten(self, values: Tensor) -> Tensor:
        residuals = values - self.loc
        return (residuals if self.mixing is None else residuals @ self.mixing) * self.log_sharpness.exp()

    def unwhiten(self, white: Tensor) -> Tensor:
        """Without the location."""
        residuals = white / self.log_sharpness.exp()
        if self.mixing is not None:
            residuals = torch.linalg.solve_triangular(self.mixing, residuals, upper=True, left=False)
        return residuals

    def log_density(self, values: Tensor) -> Tensor:
        dims = torch.arange(1, values.shape[1] + 1, device=values.device)
        squares = self.whiten(values).square().cumsum(1)
        return _standard_log_density(squares, dims, values.new_full((), self.dof)) + self.log_sharpness.cumsum(-1)

    def log_total(self, values: Tensor) -> Tensor:
        """The last column of `log_density`, in the fewest operations, for training."""
        dims, dof, white = values.shape[1], self.dof, self.whiten(values)
        power = (dof + dims) / 2
        constant = math.lgamma(power) - math.lgamma(dof / 2) + (dof * math.log(dof) - dims * math.log(math.pi)) / 2
        return torch.sub(self.log_sharpness.sum(-1) + constant, (white.square().sum(1) + dof).log(), alpha=power)

    def sample(self) -> Tensor:
        stretch = (self.dof / Chi2(self.loc.new_full((), self.dof)).sample((len(self.loc), 1))).sqrt()
        return self.loc + self.unwhiten(torch.randn_like(self.loc) * stretch)

    def calibration(self, values: Tensor) -> tuple[float, float, float]:
        """The highest mean log-density of `values`, with the change of `log_sharpness` and the `dof` that give it."""
        dims, squares = values.shape[1], self.whiten(values).square().sum(1)
        # The more latents, the more a small change matters, so the grid is finest around 0.
        steps = torch.linspace(-1, 1, 41)
        options = torch.cartesian_prod(steps * steps.abs(), torch.logspace(0.3, 2.7, 9)).to(values)
        changes, dofs = options.T[:, :, None]
        terms = _standard_log_density(squares * (2 * changes).exp(), dims, dofs) + dims * changes
        scores = (terms + self.log_sharpness.sum(-1)).nan_to_num(-1e4, -1e4, -1e4).mean(1, keepdim=True)
        score, change, dof = torch.cat([scores, options], 1)[scores.argmax()].tolist()
        return score, change, dof


def _standard_log_density(squares: Tensor, dims: Tensor | int, dof: Tensor) -> Tensor:
    """For whitened residuals of these squared lengths."""
    power = (dof + dims) / 2
    return power.lgamma() - (dof / 2).lgamma() - dims / 2 * (dof * math.pi).log() - power * (squares / dof).log1p()


def pick(log_probs: Tensor, dim: int) -> Tensor:
    """A random index along `dim`, which is kept. Unlike `multinomial`, a NaN raises no error."""
    return (log_probs - torch.empty_like(log_probs).exponential_().log()).argmax(dim, keepdim=True)


@dataclass(frozen=True)
class AnyDistribution:
    """A `torch.distributions.Distribution` whose batch and event shapes together are those of the latents."""

    distribution: Distribution

    def log_density(self, values: Tensor) -> Tensor:
        distribution = self.distribution
        while isinstance(distribution, Independent):
            distribution = distribution.base_dist
        shape = distribution.batch_shape + distribution.event_shape
        if not shape or shape[0] != len(values) or shape.numel() != values.numel():
            raise ValueError(
                f"The encoder's distribution has shape {tuple(shape)}, which does not fit {len(values)} latents "
                f"of {values.shape[1]} values each."
            )
        terms: Tensor = distribution.log_prob(values.reshape(shape)).reshape(len(values), -1)
        return total_only(terms.sum(1), values.shape[1]) if distribution.event_shape else terms.cumsum(1)

    def sample(self) -> Tensor:
        values: Tensor = self.distribution.sample()
        return values.reshape(len(values), -1)
