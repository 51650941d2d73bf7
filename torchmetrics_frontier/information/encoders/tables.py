"""For each latent, a table of its bin given the bin of a guess. It captures generators with discrete outputs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier.information.encoders.heads import Histogram, as_levels

_BIN_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32)
_MOST = _BIN_COUNTS[-1]
_PSEUDOCOUNT = 0.1
#: The nats by which a table must beat the prior on all validation pairs. Among so many, some beat it by luck.
_EVIDENCE = 7.0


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
