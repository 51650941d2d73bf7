"""Undoes rounding that has moved recurring values on one side, which the columns' codes would take for a fault.

The same arithmetic in another order or precision does that, and so does a floor such as `clamp(min=1e-12)`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier.data.rows import Floats, Integers

#: A few operations move a value by up to so many steps of their precision, at the size of its column.
_STEPS = 2.0
#: A value recurs if it is seen so often, and so many such values show a pattern in their errors.
_SEVERAL = 8
#: The errors of rounding differ in sign and in size by at least this share. Those of an offset or a gain do not.
_SCATTER = 0.25
#: Their median is under this share of the gap between two levels. Values on any other grid give a quarter.
_BESIDE_A_LEVEL = 1 / 6


@dataclass(frozen=True)
class Snapping:
    """Replaces each of the sorted `sources`, which recur in generated rows, with a real value among the `targets`."""

    sources: Tensor
    targets: Tensor

    @classmethod
    def fit(cls, rows: Tensor, counts: Integers, precision: torch.dtype) -> Snapping | None:
        """From distinct rows and their counts on the sides. It is `None` unless they show values that were moved."""
        values, is_real = rows.cpu().numpy(), counts[0, : len(rows)] > 0
        (real, of_real), (fake, of_fake) = (np.unique(values[side], return_counts=True) for side in (is_real, ~is_real))
        is_source = of_fake > 1
        is_source[is_source] = ~np.isin(fake[is_source], real[of_real > 1])
        levels, of_levels = real[of_real > 1].astype(np.float64), of_real[of_real > 1]
        if not (len(levels) and (of_fake[is_source] >= _SEVERAL).any()):
            return None
        sources, nearest = fake[is_source], np.searchsorted((levels[1:] + levels[:-1]) / 2, fake[is_source])
        errors = sources - levels[nearest]
        is_moved = (np.minimum(of_fake[is_source], of_levels[nearest]) >= _SEVERAL) & ~np.isin(levels[nearest], fake)

        # A small column may have been rounded beside larger values, as dim pixels are.
        largest, firsts = np.abs(values).max(0), np.unique(values[~is_real], return_index=True)[1][is_source]
        steps = np.abs(errors) / _STEPS / np.maximum(largest[firsts % len(largest)], min(1.0, largest.max()))
        is_near, is_as_if_half = (steps <= torch.finfo(dtype).eps for dtype in (precision, torch.bfloat16))
        # Values that were scaled after half precision are in no precision that could be named.
        # Rounding moves a level to one place, and a small fault to many.
        is_one_to_one = is_as_if_half.sum() <= 2 * len(np.unique(nearest[is_as_if_half]))
        shown = is_moved & is_as_if_half
        if is_one_to_one and shown.sum() >= _SEVERAL and _look_like_rounding(errors[shown], levels, nearest[shown]):
            is_near = is_as_if_half
        if not (is_moved & is_near).any():
            return None
        both = np.stack([sources, levels[nearest]]).compress(is_near, 1).astype(np.float32)
        return cls(*torch.from_numpy(both).to(rows.device))

    def __call__(self, rows: Tensor) -> Tensor:
        index = torch.searchsorted(self.sources, rows.contiguous()).clamp_(max=len(self.sources) - 1)
        return torch.where(self.sources[index] == rows, self.targets[index], rows)


def _look_like_rounding(errors: Floats, levels: Floats, nearest: Integers) -> bool:
    if len(levels) < _SEVERAL:
        return False
    sizes = np.abs(errors)
    is_scattered = min((errors > 0).mean(), (errors < 0).mean(), sizes.std() / sizes.mean()) >= _SCATTER
    return bool(is_scattered and np.median(sizes / np.gradient(levels)[nearest]) < _BESIDE_A_LEVEL)
