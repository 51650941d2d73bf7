"""Deals the pairs of all ranks to training, validation and scoring, and adds the noise that keeps information finite.

A row's noise is a function of its key and the seed, so that it does not depend on the order of the rows or their rank.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier._runtime.isolation import HALF_DTYPES
from torchmetrics_frontier.data.hashing import Keys, is_new, occurrences, priorities, scramble
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets

#: A latent moves at most this far beyond its own rounding, so that a gap in the values stays one for the prior's check.
_FURTHEST = 2.0**-7
_BLOCK = 256
MIN_PAIRS = 50
#: The share of the latents that the fit gets, and the share of those that it trains on. The rest validate.
_FIT_SHARE, TRAIN_SHARE = 0.8, 7 / 8
_MAX_FIT_PAIRS = 40_000
_MAX_FIT_VALUES = 2**28


@dataclass(frozen=True)
class Rounding:
    """The sorted distinct `values` of latents that a half precision holds, and its `relative` step, or else nothing.

    An encoder that is narrower than the steps between them would find information that the latents do not hold.
    """

    values: Floats
    relative: float

    @classmethod
    def of(cls, latents: Rows, world: World) -> Rounding:
        """It goes by the values, since rounded latents are often cast back to float32. Every rank must call it."""

        def local() -> tuple[float, Floats]:
            dtypes, values = list(HALF_DTYPES), np.empty(0)
            for block in latents.blocks(2**14):
                if not (dtypes := [dtype for dtype in dtypes if block.to(dtype).float().equal(block)]):
                    return 0.0, np.empty(0)
                values = np.union1d(values, block.unique().cpu().numpy())
            return max(torch.finfo(dtype).eps for dtype in dtypes), values

        steps, values = zip(*world.gather(local), strict=True)
        return cls(np.unique(np.concatenate(values)), min(steps))

    def __bool__(self) -> bool:
        return bool(self.relative and len(self.values))

    def spread(self, latents: Rows, keys: Keys) -> Rows:
        """Each latent is moved to a random place among those that are rounded to it.

        That reaches halfway to the next values, since uniform draws skip many that the precision could hold.
        """
        values = torch.from_numpy(self.values).float()
        own = self.relative * values.abs().log2().floor().exp2() / 2
        halfway = torch.nn.functional.pad(values.diff() / 2, (1, 1))
        below, above = (
            gaps.minimum(own.clamp(min=_FURTHEST)).where(gaps > 0, own) for gaps in (halfway[:-1], halfway[1:])
        )

        def moved(block: Tensor, uniform: Tensor) -> Tensor:
            index = torch.searchsorted(values.to(block), block.contiguous())
            return block + torch.lerp(-below.to(block)[index], above.to(block)[index], uniform)

        return _with_noise(latents, keys, moved)


def spread_of(samples: Rows, world: World) -> float:
    """The root mean square of the columns' standard deviations. Every rank must call it."""

    def total(term: Callable[[Tensor], Tensor]) -> Floats:
        by_rank = world.gather(
            lambda: sum(term(block.double()).sum(0).cpu().numpy() for block in samples.blocks(_BLOCK))
        )
        return np.asarray(sum(by_rank))

    count = sum(world.gather(lambda: len(samples)))
    mean = torch.from_numpy(total(lambda block: block) / count).to(world.device)
    return math.sqrt(total(lambda block: (block - mean).square()).mean() / count)


def with_gaussian_noise(samples: Rows, keys: Keys, deviation: float) -> Rows:
    return _with_noise(samples, keys, lambda block, uniform: block + deviation * torch.special.ndtri(uniform))


def _with_noise(rows: Rows, keys: Keys, apply: Callable[[Tensor, Tensor], Tensor]) -> Rows:
    columns, blocks = scramble(np.arange(rows.width, dtype=np.uint64)), []
    for start, block in zip(range(0, len(rows), _BLOCK), rows.blocks(_BLOCK), strict=True):
        bits = scramble(keys[start : start + _BLOCK, None] ^ columns) >> np.uint64(41)
        blocks.append(apply(block, torch.from_numpy((bits.astype(np.float32) + 0.5) / 2**23).to(block)))
    return Rows(blocks, rows.layout)


class Split:
    """The distinct pairs in an order set by their contents, the same on every rank.

    Pairs with equal latents are neighbours in that order, and a cut never separates them. So a scored latent is
    never seen in the fit.
    """

    def __init__(self, sets: SampleSets, seed: int, noise: float, world: World) -> None:
        # A pair is a repeat only if both its halves are, so repeats are found here and not in either set.
        samples, latents = sets["samples"].shard, sets["latents"].shard
        self.sets, self.samples, self.latents = sets, samples.rows, latents.rows
        by_rank = world.gather(lambda: (latents.keys, samples.keys))
        sizes = np.array([len(keys) for keys, _ in by_rank])
        latent_keys, sample_keys = map(np.concatenate, zip(*by_rank, strict=True))
        latent_keys, rounding = priorities(latent_keys, seed), Rounding.of(latents.rows, world)
        if rounding and sets["latents"].layout.width == 1:
            # A single rounded latent repeats by chance, and each of its occurrences is a draw of its own.
            pairs = scramble(latent_keys) ^ sample_keys
            latent_keys = scramble(pairs ^ scramble(occurrences(pairs).astype(np.uint64)))
        order = np.lexsort((sample_keys, latent_keys))
        pair_keys = (scramble(latent_keys) ^ sample_keys)[order]
        order = order[is_new(pair_keys)]
        ranks = np.repeat(np.arange(len(sizes)), sizes)
        self.num_fed = int(sizes.sum())
        self.ranks, self.positions = ranks[order], order - (sizes.cumsum() - sizes)[ranks[order]]
        #: For each pair, the index of its latent among the distinct ones.
        self.groups: Integers = is_new(latent_keys[order]).cumsum() - 1
        self.num_latents = int(self.groups[-1]) + 1 if len(order) else 0

        own = ranks == world.rank
        if rounding:
            self.latents = rounding.spread(latents.rows, latent_keys[own])
        #: The standard deviation of the noise that has been added to the samples.
        self.deviation = noise * spread_of(samples.rows, world) if noise and len(order) else 0.0
        if self.deviation:
            self.samples = with_gaussian_noise(samples.rows, scramble(latent_keys[own]) ^ samples.keys, self.deviation)

    def __len__(self) -> int:
        return len(self.groups)

    def require_scorable(self) -> None:
        if non_finite := sum(rows.non_finite for rows in self.sets.values()):
            raise UnscorableError(f"{non_finite} of the samples and latents in {self.num_fed} pairs are not finite")
        if self.num_latents < MIN_PAIRS:
            got = f"{self.num_latents} in {self.num_fed} pairs"
            raise UnscorableError(f"GILBO needs {MIN_PAIRS} distinct latents, got {got}")

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.sets["samples"].layout.shape

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self.sets["latents"].layout.shape

    @property
    def max_fit_pairs(self) -> int:
        """How many pairs may travel to the fitting rank."""
        width = math.prod(self.sample_shape) + math.prod(self.latent_shape)
        return min(_MAX_FIT_PAIRS, max(1000, _MAX_FIT_VALUES // width))

    def cuts(self) -> tuple[int, int]:
        """Where training ends and where validation ends: at 70% and 80% of the latents, or at the limit."""
        limit = self.groups[self.max_fit_pairs] if len(self) > self.max_fit_pairs else self.num_latents
        num_fit = max(8, min(int(limit), round(_FIT_SHARE * self.num_latents)))
        train_end, validation_end = np.searchsorted(self.groups, [round(num_fit * TRAIN_SHARE), num_fit])
        return int(train_end), int(validation_end)

    def local(self, start: int, stop: int, world: World) -> tuple[Integers, Integers]:
        """Which of the pairs from `start` to `stop` this rank holds, and their ascending positions here."""
        indices = start + np.flatnonzero(self.ranks[start:stop] == world.rank)
        indices = indices[np.argsort(self.positions[indices])]
        return indices, self.positions[indices]


def in_order(parts: list[tuple[Integers, Tensor | None]]) -> Tensor:
    """The rows that the ranks sent, by ascending index."""
    rows = torch.cat([rows for _, rows in parts if rows is not None])
    return rows[np.argsort(np.concatenate([indices for indices, _ in parts]))]
