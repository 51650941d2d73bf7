"""An exact test of P = Q on the views. They never saw the sides, so permuting those needs no other fit."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.quantizers.learned.geometry import Block, Views, products
from torchmetrics_frontier.quantizers.learned.hands import Hands

#: So many axes are multiplied in pairs, to show a change in correlations.
_NUM_PAIRED = 32


def p_value(views: Views, counts: Integers, seed: int) -> float:
    """From each row's count on both sides. Every group of features gives a statistic, and a soft maximum joins them."""
    rng, device = np.random.default_rng(seed), views.columns.device
    # Rows are dealt within their strata, so that the test also holds where both sides got the same conditions.
    strata = next((block.cells.cpu().numpy() for block in views.blocks if block.are_strata), np.zeros_like(counts[0]))
    hands = Hands.of(counts, strata, rng)
    signs = torch.from_numpy(hands.deal(rng)).to(device)
    contents = torch.from_numpy(np.stack([hands.holders, hands.rows, hands.counts])).to(device)
    weights = torch.from_numpy(counts.sum(0)).to(signs)

    pairs = products(views.residuals[:, :_NUM_PAIRED])
    pairs -= pairs.mean(0)
    blocks = [*views.blocks, Block(pairs, [pairs.shape[1]], views.blocks[0].cells)]
    statistics = torch.cat([_squared_differences(block, contents, signs, weights) for block in blocks]).double()
    spreads = statistics.std(1, keepdim=True) + 1e-3  # the constant silences a statistic that only rounding moves
    joined = ((statistics - statistics.mean(1, keepdim=True)) / spreads).logsumexp(0)
    return float((joined >= joined[0] - 1e-6).double().mean())


def _squared_differences(block: Block, contents: Tensor, signs: Tensor, weights: Tensor) -> Tensor:
    """In shape (statistics, permutations): the sum of each group's squares, and over all rows also its squared sum."""
    holders, rows, counts = contents
    # One sum of features for each cell and each hand that holds rows there.
    places, order = (block.cells[rows] * len(signs) + holders).sort(stable=True)
    occupied = places.unique_consecutive()
    starts = torch.searchsorted(places, occupied)
    sums = embedding_bag(rows[order], block.features, starts, mode="sum", per_sample_weights=counts[order].to(signs))
    sizes = (occupied // len(signs)).bincount(minlength=block.num_cells).tolist()
    scales = (1 + linalg.group_squares(block.features, block.cells, block.num_cells, weights)).rsqrt()

    groups = torch.block_diag(*(signs.new_ones(1, width) for width in block.group_widths))
    squares = signs.new_zeros(block.features.shape[1], signs.shape[1])
    for in_cell, hands, scale in zip(sums.split(sizes), (occupied % len(signs)).split(sizes), scales, strict=True):
        differences = (in_cell * scale).T @ signs.index_select(0, hands)
        squares.addcmul_(differences, differences)
    return torch.cat([groups @ squares, (groups @ differences).square()]) if block.num_cells == 1 else groups @ squares
