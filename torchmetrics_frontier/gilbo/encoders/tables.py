"""For each latent, a table of its bin by the bin of a guess. It has the exact edges that discrete outputs need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier.gilbo.encoders.heads import pick
from torchmetrics_frontier.gilbo.priors import standard_normal_log_density

_BIN_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32)
_MOST = _BIN_COUNTS[-1]
_PSEUDOCOUNT = 0.1
#: The nats by which a table must beat the prior on all validation pairs. Among so many, some beat it by luck.
_EVIDENCE = 7.0


def as_levels(values: Tensor) -> Tensor:
    """Φ(v) in [0, 1), so that `(levels * b).long()` is one of b bins of equal standard normal probability."""
    levels: Tensor = torch.special.ndtr(values.nan_to_num()).clamp(max=1 - 1e-6)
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
        bins = pick(self.log_probs, 2)[:, :, 0]
        levels = (bins + torch.rand(bins.shape, device=bins.device)) / self.num_bins
        values: Tensor = torch.special.ndtri(levels.clamp(1e-7, 1 - 1e-7))
        return values


@dataclass(frozen=True)
class Tables:
    """For each latent, into how many bins its guess and its value are cut, and the log-probabilities."""

    guess_bins: Tensor
    value_bins: Tensor
    log_probs: Tensor

    @classmethod
    def fit(cls, train: Sequence[Tensor], validation: Sequence[Tensor]) -> Tables:
        """Count the training pairs, and keep for each latent the table that validates best.

        Each part is guesses and values of shape (n, d), in the normal chart.
        """
        parts = [[as_levels(tensor).T.contiguous() for tensor in part] for part in (train, validation)]
        options = [(rows, bins) for bins in _BIN_COUNTS for rows in {bins, _MOST}]
        tables, likelihoods = [], []
        for rows, bins in options:
            counts, held_out = (_count(guesses * rows, values * bins) for guesses, values in parts)
            weights = counts + _PSEUDOCOUNT
            weights[:, :, bins:] = 0
            tables.append((weights / weights.sum(2, keepdim=True)).log())
            gain = (held_out * (tables[-1] + math.log(bins)))[:, :, :bins].sum((1, 2))
            likelihoods.append(gain - _EVIDENCE * (bins > 1))
        best = torch.stack(likelihoods).argmax(0)
        guess_bins, value_bins = torch.tensor(options, device=best.device)[best].T.contiguous()
        return cls(guess_bins, value_bins, torch.stack(tables)[best, torch.arange(len(best)).to(best)])

    def __call__(self, guesses: Tensor) -> Histogram:
        latents = torch.arange(guesses.shape[1], device=guesses.device)
        return Histogram(self.log_probs[latents, (as_levels(guesses) * self.guess_bins).long()], self.value_bins)


def _count(guess_bins: Tensor, value_bins: Tensor) -> Tensor:
    """Counts of shape (d, guess bins, value bins) from fractional bins of shape (d, n)."""
    cells = guess_bins.long() * _MOST + value_bins.long()
    counts = torch.zeros(len(cells), _MOST**2, device=cells.device)
    return counts.scatter_add_(1, cells, counts.new_ones(()).expand(cells.shape)).view(-1, _MOST, _MOST)
