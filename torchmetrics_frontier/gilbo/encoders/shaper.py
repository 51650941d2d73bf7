"""An autoregressive mixture along learned axes, for posteriors with several modes, curved shapes or edges."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh, pad

from torchmetrics_frontier.gilbo.encoders.heads import pick
from torchmetrics_frontier.gilbo.encoders.perceptron import Perceptron
from torchmetrics_frontier.gilbo.priors import standard_normal_log_density

_WIDTH, _NUM_BUMPS, _NUM_COSINES = 96, 5, 8
#: This share of the hidden units sees only the sample. The others also see some of the earlier axes.
_SHARE_OF_SAMPLE = 0.4
#: The axes start well and need only small turns.
_PACE_OF_AXES = 0.1
#: At the full rate, the curves can throw a narrow bump off its mode for good.
_PACE_OF_CURVES = 0.5
#: The bumps start up to this far from the guess, so that they can go separate ways, and at half the residuals' width.
_FIRST_REACH, _FIRST_LOG_SHARPNESS = 1.5, 0.7
#: No pair scores much below the prior in the final mixture, so such a pair must not steer the shape either.
_LOWEST_SCORE = -7.0


class Bumps(NamedTuple):
    """Mixtures of Gaussians, in shape (axes, bumps, n)."""

    log_weights: Tensor
    centres: Tensor
    log_sharpness: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> Bumps:
        logits, centres, log_sharpness = outputs.chunk(3, 1)
        return cls(logits.log_softmax(1), centres, hardtanh(log_sharpness, -4, 8))

    def log_density(self, along: Tensor) -> Tensor:
        """Along each axis, in shape (axes, n)."""
        white = (along[:, None] - self.centres) * self.log_sharpness.exp()
        return (self.log_weights + self.log_sharpness + standard_normal_log_density(white)).logsumexp(1)

    def sample(self) -> Tensor:
        chosen = pick(self.log_weights, 1)
        centres, log_sharpness = (part.gather(1, chosen)[:, 0] for part in self[1:])
        return centres + torch.randn_like(centres) / log_sharpness.exp()


class Shaper(nn.Module):
    """Models the residual along each axis from the sample and the residuals along the earlier axes.

    The bumps are the sum of a masked network (Germain et al. 2015) and of a curve of that axis's own guess. The `axes`
    start such that the residuals of the latents' `values` have unit variance along them.
    """

    def __init__(self, num_inputs: int, axes: Tensor, values: Tensor) -> None:
        super().__init__()
        dims, along, device = len(axes), values @ axes, axes.device
        self.first_axes, self.mean, self.spread = axes, along.mean(0), along.std(0)
        self.origin, self.units = values.mean(0), values.std(0)
        # A unit of degree k may see the first k axes.
        ramp = (torch.arange(_WIDTH, device=device) / _WIDTH - _SHARE_OF_SAMPLE).clamp(min=0) / (1 - _SHARE_OF_SAMPLE)
        of_axes, hidden = torch.arange(dims, device=device), (ramp * (dims - 1)).ceil()
        inputs = torch.cat([of_axes.new_zeros(num_inputs), of_axes + 1])
        degrees = inputs, hidden, hidden, of_axes.repeat_interleave(3 * _NUM_BUMPS)
        masks = [(after[:, None] >= before).float() for before, after in pairwise(degrees)]
        self.network = Perceptron([len(layer) for layer in degrees], masks).to(device)
        self.turning = nn.Parameter(torch.zeros_like(axes))
        self.curves = nn.Parameter(axes.new_zeros(dims, 3 * _NUM_BUMPS, _NUM_COSINES))
        places = torch.linspace(-1, 1, _NUM_BUMPS, device=device)
        # The outer bumps start narrower and lighter, as an edge needs them.
        starts = torch.cat([-places.square(), _FIRST_REACH * places, _FIRST_LOG_SHARPNESS + places.square()])
        self.starts = pad(starts[:, None], (0, _NUM_COSINES - 1))

    def cosines(self, guess: Tensor) -> Tensor:
        """The terms of the curves, in shape (n, axes, cosines)."""
        levels = torch.special.ndtr((guess @ self.first_axes - self.mean) / self.spread)
        return torch.cos(math.pi * levels[:, :, None] * torch.arange(_NUM_COSINES, device=guess.device))

    def axes(self) -> Tensor:
        return torch.addmm(self.first_axes, self.first_axes, self.turning, alpha=_PACE_OF_AXES)

    def bumps(self, inputs: Tensor, cosines: Tensor, along: Tensor, axis: int | None = None) -> Bumps:
        """Of all axes or of one, given the residuals `along` the axes."""
        (first, stop), size = (0, along.shape[1]) if axis is None else (axis, axis + 1), len(self.starts)
        outputs = self.network(torch.cat([inputs, along.detach().clamp(-5, 5)], 1), slice(first * size, stop * size))
        curves = self.starts.add(self.curves, alpha=_PACE_OF_CURVES)[first:stop]
        terms = cosines[:, first:stop].permute(1, 2, 0)
        return Bumps.of(outputs.T.unflatten(0, (-1, size)).baddbmm(curves, terms))

    def score(self, inputs: Tensor, cosines: Tensor, residuals: Tensor, log_prior: Tensor) -> Tensor:
        axes = self.axes()
        along = residuals @ axes
        log_volume = torch.linalg.slogdet(axes).logabsdet
        ratios = self.bumps(inputs, cosines, along).log_density(along.T).sum(0) + log_volume - log_prior
        return hardtanh(ratios, _LOWEST_SCORE, math.inf)


@dataclass(frozen=True)
class Shape:
    """The shaper's head for a batch of samples."""

    shaper: Shaper
    inputs: Tensor
    guess: Tensor

    def log_density(self, values: Tensor) -> Tensor:
        """The axes mix the coordinates, so each coordinate gets the axes' gains by its share in them."""
        shaper, axes = self.shaper, self.shaper.axes()
        along = (values - self.guess) @ axes
        log_terms = shaper.bumps(self.inputs, shaper.cosines(self.guess), along).log_density(along.T).T
        total = log_terms.sum(1, keepdim=True) + torch.linalg.slogdet(axes).logabsdet
        # The gains are those over a normal distribution with the latents' means and spreads.
        standard, axes = (values - shaper.origin) / shaper.units, axes * shaper.units[:, None]
        lengths = torch.linalg.vector_norm(axes, dim=0)
        gains = log_terms + lengths.log() - standard_normal_log_density(standard @ axes / lengths)
        terms = standard_normal_log_density(standard) - shaper.units.log() + gains @ (axes / lengths).square().T
        # What remains, if the axes are not at right angles, is spread evenly. Its rounding must not reach the total.
        terms += (total - terms.sum(1, keepdim=True)) / terms.shape[1]
        return torch.cat([terms[:, :-1].cumsum(1), total], 1)

    def sample(self) -> Tensor:
        along, cosines = torch.zeros_like(self.guess), self.shaper.cosines(self.guess)
        for axis in range(along.shape[1]):
            along[:, axis] = self.shaper.bumps(self.inputs, cosines, along, axis).sample()[0]
        values: Tensor = self.guess + torch.linalg.solve(self.shaper.axes(), along, left=False)
        return values
