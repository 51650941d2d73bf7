"""Compares all pairs of rows on one device, in blocks. The copy rate and PRDC both search through this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Rows

#: Queries and rows in one product: what a cache holds on the CPU, and enough to fill an accelerator.
_CPU_BLOCK, _ACCELERATOR_BLOCK = (1024, 4096), (4096, 16384)
#: Distances are reduced to the least of each so many, and only the nearest such groups are looked into.
_GROUP = 32


@dataclass(frozen=True)
class Points:
    """Maps rows to points of about unit length, whose products neither overflow nor cancel more than they must."""

    centre: Tensor
    scale: Tensor
    dtype: torch.dtype = torch.float32

    @classmethod
    def around(cls, rows: Tensor) -> Points:
        centre, spread = linalg.centre_and_spread(rows)
        return cls(centre, torch.where(spread > 0, 1 / spread, 1.0).clamp(2.0**-125, 2.0**125))

    def __call__(self, rows: Tensor) -> Tensor:
        halved = torch.add(self.centre.to(self.dtype) / -2, rows, alpha=0.5)
        return halved.mul_(self.scale).clamp_(-linalg.FARTHEST, linalg.FARTHEST)

    def squares(self, rows: Tensor) -> Tensor:
        """The points' squared lengths."""
        return torch.cat([self(block).square_().sum(1) for block in rows.split(_CPU_BLOCK[1])])


class Block(NamedTuple):
    """The squared distances of some queries, less their own `squares`, to the rows from `start` on.

    Columns past the last row are infinite.
    """

    queries: slice
    start: int
    scores: Tensor


def blocks(
    queries: Tensor, rows: Rows, points: Points, min_groups: int = 1, is_skipped: Tensor | None = None
) -> Iterator[Block]:
    num_queries, size = _CPU_BLOCK if queries.device.type == "cpu" else _ACCELERATOR_BLOCK
    num_blocks = max(1, -(-len(rows) // size))  # of equal sizes, so that the last is not mostly padding
    size = _GROUP * max(min_groups, -(-len(rows) // (num_blocks * _GROUP)))
    doubled = points(queries).mul_(-2)
    targets, squares = doubled.new_zeros(size, doubled.shape[1]), doubled.new_empty(size)
    for start, block in zip(range(0, len(rows), size), rows.blocks(size), strict=True):
        targets[: len(block)] = points(block)
        squares[: len(block)], squares[len(block) :] = targets[: len(block)].square().sum(1), torch.inf
        if is_skipped is not None:
            squares[: len(block)].masked_fill_(is_skipped[start : start + size], torch.inf)
        for first in range(0, len(queries), num_queries):
            part = slice(first, first + num_queries)
            yield Block(part, start, linalg.linear(doubled[part], targets, squares))


def least(
    queries: Tensor, rows: Rows, points: Points, count: int, is_skipped: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each query's `count` least scores in ascending order, and their rows' positions. Those it lacks are infinite."""
    best = torch.full((len(queries), count), torch.inf, dtype=points.dtype, device=queries.device)
    positions = torch.full(best.shape, len(rows), device=queries.device)
    for part, start, scores in blocks(queries, rows, points, count, is_skipped):
        _keep_least(best[part], positions[part], scores, start)
    return best, positions


def _keep_least(best: Tensor, positions: Tensor, scores: Tensor, start: int) -> None:
    """Merge a block's `scores`, whose first column is at `start`, into the least so far."""
    grouped, count = scores.view(len(scores), _GROUP, -1), best.shape[1]
    groups = grouped.amin(1).topk(count, largest=False, sorted=False).indices
    candidates = grouped.gather(2, groups[:, None].expand(-1, _GROUP, -1)).flatten(1)
    least, chosen = torch.cat([best, candidates], 1).topk(count, largest=False)
    within = (chosen - count).clamp_(min=0)
    found = start + within // count * grouped.shape[2] + groups.gather(1, within % count)
    positions.copy_(torch.where(chosen < count, positions.gather(1, chosen.clamp(max=count - 1)), found))
    best.copy_(least)
