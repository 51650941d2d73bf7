"""An autoregressive mixture along learned axes, for posteriors with several modes, curved shapes or sharp edges."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Gamma
from torch.nn.functional import hardtanh

from torchmetrics_frontier.gilbo.encoders.heads import pick
from torchmetrics_frontier.gilbo.encoders.perceptron import Perceptron
from torchmetrics_frontier.gilbo.priors import standard_normal_log_density

_WIDTH, _NUM_BUMPS, _NUM_COSINES = 96, 5, 8
#: This share of the hidden units sees only the sample. The others also see some of the earlier axes.
_SHARE_OF_SAMPLE = 0.4
#: The axes start well and need only small turns.
_PACE_OF_AXES = 0.1
#: The bumps start up to this far from the guess, so that they can go separate ways.
_FIRST_REACH = 1.5
#: No pair scores much below the prior in the final mixture, so such a pair must not steer the shape either.
_LOWEST_SCORE = -7.0


class Bumps(NamedTuple):
    """Mixtures of generalized normals, p(r) ∝ exp(−(sharpness·|r − centre|)^power), in shape (axes, bumps, n).

    A power of 2 gives a Gaussian, and a high one a box.
    """

    log_weights: Tensor
    centres: Tensor
    log_sharpness: Tensor
    powers: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> "Bumps":
        logits, centres, log_sharpness, log_powers = outputs.chunk(4, 1)
        return cls(logits.log_softmax(1), centres, hardtanh(log_sharpness, -4, 8), hardtanh(log_powers, 0, 5).exp())

    def log_density(self, along: Tensor) -> Tensor:
        """Along each axis, in shape (axes, n)."""
        # The limits keep the gradient finite at a centre and far outside an edge, where the density is 0 in float32.
        log_distances = ((along[:, None] - self.centres).abs() + 1e-12).log() + self.log_sharpness
        falls = hardtanh(self.powers * log_distances, -20, 6).exp()
        log_heights = self.log_sharpness - (self.powers.reciprocal() + 1).lgamma()
        return (self.log_weights + log_heights - falls).logsumexp(1) - math.log(2)

    def sample(self) -> Tensor:
        chosen = pick(self.log_weights, 1)
        centres, log_sharpness, powers = (part.gather(1, chosen)[:, 0] for part in self[1:])
        reaches = Gamma(1 + 1 / powers, 1.0, validate_args=False).sample() ** (1 / powers) / log_sharpness.exp()
        samples: Tensor = centres + reaches * (2 * torch.rand_like(centres) - 1)
        return samples


class Shaper(nn.Module):
    """Models the residual along each axis from the sample and the residuals along the earlier axes.

    The bumps are the sum of a masked network (Germain et al. 2015) and of a curve of that axis's own guess. The `axes`
    start such that the residuals of the latents' `values` have unit variance along them.
    """

    def __init__(self, num_inputs: int, axes: Tensor, values: Tensor) -> None:
        super().__init__()
        dims, along, device = len(axes), values @ axes, axes.device
        self.first_axes, self.mean, self.spread = axes, along.mean(0), along.std(0)
        # A unit of degree k may see the first k axes.
        ramp = (torch.arange(_WIDTH, device=device) / _WIDTH - _SHARE_OF_SAMPLE).clamp(min=0) / (1 - _SHARE_OF_SAMPLE)
        of_axes, hidden = torch.arange(dims, device=device), (ramp * (dims - 1)).ceil()
        inputs = torch.cat([of_axes.new_zeros(num_inputs), of_axes + 1])
        degrees = inputs, hidden, hidden, of_axes.repeat_interleave(4 * _NUM_BUMPS)
        masks = [(after[:, None] >= before).float() for before, after in pairwise(degrees)]
        self.network = Perceptron([len(layer) for layer in degrees], masks).to(device)
        self.turning = nn.Parameter(torch.zeros_like(axes))
        self.curves = nn.Parameter(axes.new_zeros(dims, 4 * _NUM_BUMPS, _NUM_COSINES))
        starts = axes.new_zeros(4, _NUM_BUMPS, _NUM_COSINES)
        starts[1, :, 0], starts[3, :, 0] = _FIRST_REACH * torch.linspace(-1, 1, _NUM_BUMPS, device=device), math.log(2)
        self.starts = starts.flatten(0, 1)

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
        curves, terms = (self.starts + self.curves)[first:stop], cosines[:, first:stop].permute(1, 2, 0)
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
        axes, cosines = self.shaper.axes(), self.shaper.cosines(self.guess)
        along, lengths = (values - self.guess) @ axes, torch.linalg.vector_norm(axes, dim=0)
        log_terms = self.shaper.bumps(self.inputs, cosines, along).log_density(along.T).T
        gains = log_terms + lengths.log() - standard_normal_log_density(values @ axes / lengths)
        terms = standard_normal_log_density(values) + gains @ (axes / lengths).square().T
        # What remains, if the axes are not at right angles, is spread evenly.
        remainder = log_terms.sum(1) + torch.linalg.slogdet(axes).logabsdet - terms.sum(1)
        return torch.cumsum(terms + remainder[:, None] / terms.shape[1], 1)

    def sample(self) -> Tensor:
        along, cosines = torch.zeros_like(self.guess), self.shaper.cosines(self.guess)
        for axis in range(along.shape[1]):
            along[:, axis] = self.shaper.bumps(self.inputs, cosines, along, axis).sample()[0]
        values: Tensor = self.guess + torch.linalg.solve(self.shaper.axes(), along, left=False)
        return values
