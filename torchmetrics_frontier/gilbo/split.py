"""Deals the pairs of all ranks to training, validation and scoring. Only their keys travel for this."""

from dataclasses import dataclass

import numpy as np

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.hashing import Keys, fingerprint, is_new, priorities, scramble
from torchmetrics_frontier.rows import Integers, Rows

MIN_PAIRS = 50
_MAX_FIT_PAIRS = 40_000
_MAX_FIT_VALUES = 2**28


@dataclass(frozen=True)
class _Holding:
    latent_keys: Keys
    sample_keys: Keys
    non_finite: int
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None


class Split:
    """The distinct pairs in an order set by their contents, the same on every rank.

    Pairs with equal latents are neighbours in that order, and a cut never separates them. So a scored latent is
    never seen in the fit.
    """

    def __init__(self, samples: Rows, latents: Rows, seed: int, world: World) -> None:
        holdings = world.gather(lambda: _hold(samples, latents))
        shapes = [holding.shapes for holding in holdings if holding.shapes]
        widths = sorted({tuple(int(np.prod(shape)) for shape in pair) for pair in shapes})
        if len(widths) > 1:
            raise ValueError(f"All ranks must feed samples and latents of the same widths, got {widths}.")
        self.sample_shape, self.latent_shape = shapes[0] if shapes else ((), ())
        self.non_finite = sum(holding.non_finite for holding in holdings)

        sizes = np.array([len(holding.latent_keys) for holding in holdings])
        latent_keys = priorities(np.concatenate([holding.latent_keys for holding in holdings]), seed)
        sample_keys = np.concatenate([holding.sample_keys for holding in holdings])
        order = np.lexsort((sample_keys, latent_keys))
        pair_keys = (scramble(latent_keys) ^ sample_keys)[order]
        order = order[is_new(pair_keys)]
        ranks = np.repeat(np.arange(len(sizes)), sizes)
        self.num_fed = int(sizes.sum())
        self.ranks, self.positions = ranks[order], order - (sizes.cumsum() - sizes)[ranks[order]]
        #: For each pair, the index of its latent among the distinct ones.
        self.groups: Integers = is_new(latent_keys[order]).cumsum() - 1
        self.num_latents = int(self.groups[-1]) + 1 if len(order) else 0

        own = [len(np.unique(scramble(holding.latent_keys) ^ holding.sample_keys)) for holding in holdings]
        self.repeating_ranks = np.flatnonzero(2 * np.bincount(self.ranks, minlength=len(sizes)) < own).tolist()

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def max_fit_pairs(self) -> int:
        """How many pairs may travel to the fitting rank."""
        width = int(np.prod(self.sample_shape)) + int(np.prod(self.latent_shape))
        return min(_MAX_FIT_PAIRS, max(1000, _MAX_FIT_VALUES // width))

    def cuts(self) -> tuple[int, int]:
        """Where training ends and where validation ends: at 70% and 80% of the latents, or at the limit."""
        limit = self.groups[self.max_fit_pairs] if len(self) > self.max_fit_pairs else self.num_latents
        num_fit = max(8, min(int(limit), round(0.8 * self.num_latents)))
        train_end, validation_end = np.searchsorted(self.groups, [round(num_fit * 7 / 8), num_fit])
        return int(train_end), int(validation_end)

    def local(self, start: int, stop: int, world: World) -> tuple[Integers, Integers]:
        """Which of the pairs from `start` to `stop` this rank holds, and their ascending positions here."""
        indices = start + np.flatnonzero(self.ranks[start:stop] == world.rank)
        indices = indices[np.argsort(self.positions[indices])]
        return indices, self.positions[indices]


def _hold(samples: Rows, latents: Rows) -> _Holding:
    (sample_keys, bad_samples), (latent_keys, bad_latents) = fingerprint(samples), fingerprint(latents)
    shapes = (tuple(samples.first.shape[1:]), tuple(latents.first.shape[1:])) if samples else None
    return _Holding(latent_keys, sample_keys, bad_samples + bad_latents, shapes)
