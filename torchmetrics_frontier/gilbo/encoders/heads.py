"""Distributions over a chart's coordinates, one for each sample of a batch."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.distributions import Beta, Chi2, Distribution, Independent, Normal

from torchmetrics_frontier.gilbo.priors import standard_normal_log_density, total_only

_BIN_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32)
_MOST = _BIN_COUNTS[-1]
_PSEUDOCOUNT = 0.1
#: The nats by which a table must beat the prior on all validation pairs. Among so many, some beat it by luck.
_EVIDENCE = 7.0


class Head(Protocol):
    def log_density(self, values: Tensor) -> Tensor:
        """The running log-density of shape (n, d): column j is that of the first j + 1 coordinates.

        The last column is the usual `log_prob`. The steps between columns split it by the chain rule.
        """

    def sample(self) -> Tensor: ...


@dataclass(frozen=True)
class StudentT:
    """The multivariate t of r = (v − loc) @ whitening / scale: p(r) ∝ (1 + |r|²/ν)^(−(ν + d)/2).

    Its heavy tails keep a stray pair from costing thousands of nats. `whitening` is upper triangular, or a vector
    that stands for a diagonal.
    """

    loc: Tensor
    whitening: Tensor
    log_scale: Tensor
    dof: Tensor

    def log_density(self, values: Tensor) -> Tensor:
        squares = (whiten(values - self.loc, self.whitening) * (-self.log_scale).exp()).square().cumsum(1)
        diagonal = self.whitening if self.whitening.ndim == 1 else self.whitening.diagonal()
        halves = torch.arange(1, values.shape[1] + 1, device=values.device) / 2
        return student_log_density(squares, (diagonal.log() - self.log_scale).cumsum(-1), self.dof, halves)

    def sample(self) -> Tensor:
        stretch = (self.dof / Chi2(self.dof).sample((len(self.loc), 1))).sqrt()
        return self.loc + unwhiten(torch.randn_like(self.loc) * stretch * self.log_scale.exp(), self.whitening)


def student_log_density(squares: Tensor, log_volume: Tensor, dof: Tensor, halves: Tensor | float) -> Tensor:
    """For whitened residuals of squared length `squares` in 2·`halves` dimensions."""
    constant = (dof / 2 + halves).lgamma() - (dof / 2).lgamma() - halves * (dof * math.pi).log()
    return constant + log_volume - (dof / 2 + halves) * (squares / dof).log1p()


def whiten(residuals: Tensor, whitening: Tensor) -> Tensor:
    return residuals * whitening if whitening.ndim == 1 else residuals @ whitening


def unwhiten(white: Tensor, whitening: Tensor) -> Tensor:
    if whitening.ndim == 1:
        return white / whitening
    residuals: Tensor = torch.linalg.solve_triangular(whitening, white, upper=True, left=False)
    return residuals


def pick(log_probs: Tensor) -> Tensor:
    """An index along the last dimension, which is kept."""
    is_passed = log_probs[..., :-1].exp().cumsum(-1) < torch.rand_like(log_probs[..., :1])
    return is_passed.sum(-1, keepdim=True)


def as_levels(values: Tensor) -> Tensor:
    """Φ(v) in [0, 1), so that `(levels * b).long()` is one of b bins of equal standard normal probability."""
    levels: Tensor = torch.special.ndtr(values).clamp(max=1 - 1e-6)
    return levels


@dataclass(frozen=True)
class Histogram:
    """Independent coordinates, each the standard normal reweighted within `num_bins` bins of equal probability.

    `log_probs` has shape (n, d, most bins). This has the sharp edges that a generator with discrete outputs needs.
    """

    log_probs: Tensor
    num_bins: Tensor

    def log_density(self, values: Tensor) -> Tensor:
        chosen = self.log_probs.gather(2, (as_levels(values) * self.num_bins).long()[:, :, None])[:, :, 0]
        return (chosen + self.num_bins.log() + standard_normal_log_density(values)).cumsum(1)

    def sample(self) -> Tensor:
        bins = pick(self.log_probs)[:, :, 0].minimum(self.num_bins - 1)
        levels = (bins + torch.rand(bins.shape, device=bins.device)) / self.num_bins
        values: Tensor = torch.special.ndtri(levels.clamp(1e-7, 1 - 1e-7))
        return values


@dataclass(frozen=True)
class BetaOfLevels:
    """Independent Beta distributions of Φ(v). For a uniform prior this is the paper's Beta head on z."""

    alpha: Tensor
    beta: Tensor

    def log_density(self, values: Tensor) -> Tensor:
        log_norm = self.alpha.lgamma() + self.beta.lgamma() - (self.alpha + self.beta).lgamma()
        below, above = torch.special.log_ndtr(values), torch.special.log_ndtr(-values)
        terms: Tensor = (self.alpha - 1) * below + (self.beta - 1) * above - log_norm
        return (terms + standard_normal_log_density(values)).cumsum(1)

    def sample(self) -> Tensor:
        levels = Beta(self.alpha, self.beta, validate_args=False).sample()
        values: Tensor = torch.special.ndtri(levels.clamp(1e-7, 1 - 1e-7))
        return values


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


def diagonal_normal(loc: Tensor, scale: Tensor) -> AnyDistribution:
    return AnyDistribution(Normal(loc, scale, validate_args=False))


@dataclass(frozen=True)
class Tables:
    """Which guess each latent reads, into how many bins both are cut, and the log-probabilities."""

    source: Tensor
    guess_bins: Tensor
    value_bins: Tensor
    log_probs: Tensor

    @classmethod
    def fit(cls, train: tuple[Tensor, Tensor], validation: tuple[Tensor, Tensor]) -> "Tables":
        """Count the training pairs, and keep for each latent the table that validates best.

        Each part is guesses of shape (sources, n, d) and values of shape (n, d), in the normal chart.
        """
        parts = [[as_levels(tensor).mT.contiguous() for tensor in part] for part in (train, validation)]
        options = [(s, rows, bins) for s in range(len(train[0])) for bins in _BIN_COUNTS for rows in {bins, _MOST}]
        tables, likelihoods = [], []
        for source, rows, bins in options:
            counts, held_out = (_count(guesses[source] * rows, values * bins) for guesses, values in parts)
            weights = counts + _PSEUDOCOUNT
            weights[:, :, bins:] = 0
            tables.append((weights / weights.sum(2, keepdim=True)).log())
            gain = (held_out * (tables[-1] + math.log(bins)))[:, :, :bins].sum((1, 2))
            likelihoods.append(gain - _EVIDENCE * (bins > 1))
        best = torch.stack(likelihoods).argmax(0)
        sources, guess_bins, value_bins = torch.tensor(options, device=best.device)[best].T.contiguous()
        return cls(sources, guess_bins, value_bins, torch.stack(tables)[best, torch.arange(len(best)).to(best)])

    def __call__(self, guesses: Tensor) -> Histogram:
        levels = as_levels(guesses.gather(0, self.source.expand(1, *guesses.shape[1:]))[0].nan_to_num())
        latents = torch.arange(len(self.source), device=guesses.device)
        return Histogram(self.log_probs[latents, (levels * self.guess_bins).long()], self.value_bins)


def _count(guess_bins: Tensor, value_bins: Tensor) -> Tensor:
    """Counts of shape (d, guess bins, value bins) from fractional bins of shape (d, n)."""
    cells = guess_bins.long() * _MOST + value_bins.long()
    counts = torch.zeros(len(cells), _MOST**2, device=cells.device)
    return counts.scatter_add_(1, cells, counts.new_ones(()).expand(cells.shape)).view(-1, _MOST, _MOST)
