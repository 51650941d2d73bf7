"""Undoes rounding that has moved a recurring value on one side, which the columns' codes would take for a fault.

The same arithmetic in another order or precision does that, and so does a floor such as `clamp(min=1e-12)`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier.data.rows import Integers

#: A few operations move a value by up to so many steps of its precision, at the size of its column.
_STEPS = 2.0
#: A value has been moved if so many rows of each side have it, and those of one side all a little beside the other's.
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Snapping:
    """Moves each value to the nearest of its column's sorted `levels`, if that is within the column's `tolerance`."""

    levels: Tensor
    tolerances: Tensor

    @classmethod
    def fit(cls, rows: Tensor, counts: Integers, precision: torch.dtype) -> "Snapping | None":
        """From distinct rows and their counts on the sides. It is `None` unless they show a value that was moved."""
        values, is_real = rows.cpu().numpy().T, counts[0, : len(rows)] > 0
        ordered, sizes = np.sort(values), np.abs(values)
        # Where a column has zeros, its other values may be a floor, which vanishes beside the other columns.
        floor = np.finfo(np.float32).eps * min(1.0, sizes.mean(dtype=np.float64)) * (sizes == 0).any(1)
        tolerances = np.maximum(_STEPS * torch.finfo(precision).eps * sizes.max(1), floor).astype(np.float32)

        # In the sorted columns, a long run of one value ends where a long run of a near one begins.
        end, start = (
            ordered[:, _FEWEST_ROWS - 1 : -_FEWEST_ROWS],
            ordered[:, _FEWEST_ROWS:][:, : max(0, len(rows) - 2 * _FEWEST_ROWS + 1)],
        )
        are_runs = (end == ordered[:, : end.shape[1]]) & (start == ordered[:, 2 * _FEWEST_ROWS - 1 :]) & (start > end)
        for column, place in np.argwhere(are_runs & (start / 2 - end / 2 <= tolerances[:, None] / 2)):
            sides = [np.unique(is_real[values[column] == run[column, place]]) for run in (end, start)]
            if sorted(map(list, sides)) == [[False], [True]]:
                levels = torch.from_numpy(np.ascontiguousarray(np.sort(values[:, is_real])))
                return cls(levels.to(rows.device), torch.from_numpy(tolerances).to(rows.device))
        return None

    def __call__(self, rows: Tensor) -> Tensor:
        columns = rows.flatten(0, -2).T.contiguous()
        index = torch.searchsorted(self.levels, columns)
        below, above = (self.levels.gather(1, part.clamp(0, self.levels.shape[1] - 1)) for part in (index - 1, index))
        nearest = torch.where(columns - below < above - columns, below, above)
        return (
            nearest.where((nearest - columns).abs() <= self.tolerances[:, None], columns)
            .T.contiguous()
            .view(rows.shape)
        )
