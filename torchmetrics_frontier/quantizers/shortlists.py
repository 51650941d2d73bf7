"""Among many centres, few can be nearest to any point of a small neighbourhood. Lloyd's steps skip the others.

The lists are drawn up once, with a margin for the centres to move in. The rare point whose nearest centre is not listed
joins the next one. That is as good a cell, since the lists never look at the sides.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg

#: With fewer centres, the lists cost more than they save.
MIN_CENTRES = 512
_POINTS_PER_GROUP = 256
#: The lists are drawn up in the leading columns that hold this share of the variance, and in no fewer than so many.
_LEADING_SHARE, _MIN_LEADING = 0.75, 28
#: A centre is listed if a point's squared distance to it is at most so many times that to its nearest. On images and
#: on Gaussians of 4 to 256 dimensions, under 1% of the points then miss their nearest centre in the last step.
_MARGIN = 1.5


@dataclass(frozen=True)
class Shortlists:
    """Groups of nearby points, as `linalg.as_queries` gives them, and the centres that each group looks at."""

    groups: tuple[Tensor, ...]
    listed: list[Tensor]
    order: Tensor

    @classmethod
    def of(cls, points: Tensor, centres: Tensor) -> "Shortlists":
        """The centres come in a random order, so the first ones serve to form the groups."""
        variances = torch.linalg.vector_norm(points[:MIN_CENTRES].double(), dim=0).square().cumsum(0)
        width = max(_MIN_LEADING, int((variances < _LEADING_SHARE * variances[-1]).sum()) + 1)
        queries = linalg.as_queries(points[:, :width], points.dtype)
        targets = linalg.as_targets(centres[:, :width], points.dtype)
        group, order = linalg.nearest(queries, targets[:, : 1 + len(points) // _POINTS_PER_GROUP]).sort(stable=True)
        # Data that has collapsed puts most points into one group.
        counts = [divmod(count, 4 * _POINTS_PER_GROUP) for count in group.bincount().tolist()]
        sizes = [size for full, rest in counts for size in (*[4 * _POINTS_PER_GROUP] * full, rest) if size]
        listed = [_within_margin(part @ targets) for part in queries.index_select(0, order).split(sizes)]
        return cls(linalg.as_queries(points.index_select(0, order), points.dtype).split(sizes), listed, order)

    def nearest(self, centres: Tensor) -> Tensor:
        """The index of each point's nearest centre among those listed for it."""
        targets = linalg.as_targets(centres, centres.dtype).T.contiguous()
        cells = torch.empty_like(self.order)
        cells[self.order] = torch.cat(
            [
                listed[linalg.argmin(group @ targets.index_select(0, listed).T)]
                for group, listed in zip(self.groups, self.listed, strict=True)
            ]
        )
        return cells


def _within_margin(squares: Tensor) -> Tensor:
    least = squares.amin(1, keepdim=True)
    return (squares.sub_(torch.maximum(least, _MARGIN * least)).amin(0) <= 0).nonzero()[:, 0]  # rounding can pass 0
