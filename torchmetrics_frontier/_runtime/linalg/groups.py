"""Sums of rows by group."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchmetrics_frontier._runtime.devices import block_size

#: A sum of all rows is taken in so many parts. Threads can share those, and one long sum in float32 would lose digits.
_NUM_PARTS = 32


def sign_groups(values: Tensor) -> Tensor:
    """A number for each pattern of positive columns."""
    return ((values > 0) << torch.arange(values.shape[1], device=values.device)).sum(1)


def group_sums(rows: Tensor, groups: Tensor, num_groups: int, weights: Tensor) -> Tensor:
    """The weighted sum of the rows of each group. Unlike `index_add_`, a bag adds in a fixed order on every device."""
    if num_groups == 1:
        positions = torch.arange(len(rows), device=rows.device)
        starts = positions[:: 1 + len(rows) // _NUM_PARTS].contiguous()
        return embedding_bag(positions, rows, starts, mode="sum", per_sample_weights=weights).sum(0, keepdim=True)
    order = stable_order(groups, num_groups)
    offsets = torch.searchsorted(groups.index_select(0, order), torch.arange(num_groups, device=groups.device))
    return embedding_bag(order, rows, offsets, mode="sum", per_sample_weights=weights.index_select(0, order))


def group_counts(groups: Tensor, num_groups: int) -> Tensor:
    """As floats. Unlike `bincount`, it does not wait for the device."""
    one = torch.ones(1, device=groups.device)
    return one.new_zeros(num_groups).index_add_(0, groups, one.expand(len(groups)))


def group_products(rows: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """The sum of the outer products of the rows of each group, which are never formed."""
    (length, width), order = rows.shape, stable_order(groups, num_groups)
    starts = torch.searchsorted(groups.index_select(0, order), torch.arange(num_groups, device=groups.device))
    offsets = (length * torch.arange(width, device=groups.device)[:, None] + starts).flatten()
    weights = rows.index_select(0, order).T.flatten()
    sums = embedding_bag(order.repeat(width), rows, offsets, mode="sum", per_sample_weights=weights)
    return sums.view(width, num_groups, width).transpose(0, 1)


def stable_order(groups: Tensor, num_groups: int) -> Tensor:
    if groups.device.type == "cpu" and num_groups <= 2**15:  # NumPy sorts 16 bits by counting, ten times as fast
        return torch.from_numpy(groups.short().numpy().argsort(kind="stable"))
    return groups.argsort(stable=True)


def group_squares(rows: Tensor, groups: Tensor, num_groups: int, weights: Tensor) -> Tensor:
    """Like `group_sums` of the squares, which are never all held at once."""
    size = 2 * block_size(rows.shape[1], rows.device)
    squares, sums = rows.new_empty(rows[:size].shape), rows.new_zeros(num_groups, rows.shape[1])
    for part, index, own in zip(*(whole.split(size) for whole in (rows, groups, weights)), strict=True):
        sums += group_sums(torch.mul(part, part, out=squares[: len(part)]), index, num_groups, own)
    return sums


def group_means(rows: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """Zero for an empty group."""
    counts = group_counts(groups, num_groups).clamp(min=1)
    return group_sums(rows, groups, num_groups, rows.new_ones(len(rows))) / counts[:, None]
