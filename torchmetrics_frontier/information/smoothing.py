"""Noise that keeps the information finite: on rounded latents always, and on the samples if the user asks for it.

A row's noise is a function of its key and the seed, so that it does not depend on the order of the rows or their rank.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.isolation import HALF_DTYPES
from torchmetrics_frontier.data.hashing import Keys, scramble
from torchmetrics_frontier.data.rows import Floats, Rows

#: A latent moves at most this far beyond its own rounding, so that a gap in the values stays one for the prior's check.
_FURTHEST = 2.0**-7
_BLOCK = 256


@dataclass(frozen=True)
class Rounding:
    """The sorted distinct `values` of latents that a half precision holds, and its `relative` step, or else nothing.

    An encoder that is narrower than the steps between them would find information that the latents do not hold.
    """

    values: Floats
    relative: float

    @classmethod
    def of(cls, latents: Rows, world: World) -> "Rounding":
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
