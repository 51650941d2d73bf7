"""An exact test of P = Q on the views. They never saw the sides, so permuting those needs no other fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.quantizers.learned.columns import NUM_CODES, shapes_of_codes
from torchmetrics_frontier.quantizers.learned.geometry import (
    STRETCHES,
    Block,
    Geometry,
    Views,
    indicators,
    products,
    widths_of,
)
from torchmetrics_frontier.quantizers.learned.hands import Hands

#: So many axes are multiplied in pairs, to show a change in correlations.
_NUM_PAIRED = 32
#: Single columns are tested on the first rows that hold so many values. Faults that need more rows show in the moments.
_CODED_VALUES = 2**21


def p_value(geometry: Geometry, views: Views, counts: Integers, seed: int) -> float:
    """From each row's count on both sides. Every group of features gives a statistic, and a soft maximum joins them."""
    rng, device = np.random.default_rng(seed), views.cells.device
    # Rows are dealt within their strata, so that the test also holds where both sides got the same conditions.
    strata = [
        block.cells.flatten().cpu().numpy() for block in views.blocks if block.are_strata and block.cells is not None
    ]
    hands = Hands.of(counts, strata[0] if strata else np.zeros_like(counts[0]), rng)
    signs = torch.from_numpy(hands.deal(rng)).to(device)
    contents = torch.from_numpy(np.stack([hands.holders, hands.rows, hands.counts])).to(device)
    weights = torch.from_numpy(counts.sum(0)).to(signs)

    tables = _tables(geometry, views)
    statistics = torch.cat([_squared_differences(*table, contents, signs, weights) for table in tables]).double()
    spreads = statistics.std(1, keepdim=True) + 1e-3  # the constant silences a statistic that only rounding moves
    joined = ((statistics - statistics.mean(1, keepdim=True)) / spreads).logsumexp(0)
    return float((joined >= joined[0] - 1e-6).double().mean())


def _tables(geometry: Geometry, views: Views) -> Iterator[tuple[Tensor, list[int], Tensor, int]]:
    """Features, the widths of their groups, each row's cell and the number of cells."""
    for block in _blocks(geometry, views):
        if block.cells is None:
            features = block.features[0]
            yield features - features.mean(0), block.widths, views.cells.new_zeros(len(features)), 1
            continue
        first = 0
        for features, cells, size in zip(block.features[0].unbind(1), block.cells[0].T, block.sizes, strict=True):
            cells, first = cells - first, first + size
            yield features - linalg.group_means(features.contiguous(), cells, size)[cells], block.widths, cells, size
            if size > 1 and len(block.widths) > 1:  # once for each kind of cells
                yield features.new_ones(len(cells), 1), [1], cells, size


def _blocks(geometry: Geometry, views: Views) -> Iterator[Block]:
    yield from views.blocks
    # Merged cells are ragged. Those of k-means are not, and better show what changes along one direction.
    frames, cells = geometry.frames.straightened(views.reading.coordinates[0], geometry.tree.sizes)
    straight = replace(geometry, frames=frames).local_moments(views.reading.coordinates, cells[None], 0.0)
    yield straight
    # The spread along each of a cell's own axes. A correlation that one side lacks shows in the first and the last.
    for local in (views.blocks[1], straight):
        yield local._replace(features=local.features[..., : local.widths[0]].square(), widths=local.widths[:1])
    yield Block(views.bands, [views.bands.shape[2]])
    white, pairs = geometry.whitened(views)[0], products(views.residuals[..., :_NUM_PAIRED])
    yield Block(white, widths_of(STRETCHES, white.shape[2]))
    if pairs:
        yield Block(torch.cat(pairs, 2), [len(pairs) * pairs[0].shape[2]])
    assert views.reading.codes is not None
    codes = views.reading.codes[0, : _CODED_VALUES // views.reading.codes.shape[2]].long()
    histograms = codes.new_zeros(NUM_CODES, codes.shape[1]).scatter_add_(0, codes, codes.new_ones(()).expand_as(codes))
    for shape in shapes_of_codes(histograms.T).permute(2, 1, 0) * len(codes) ** 0.5:
        yield Block(shape.contiguous().gather(0, codes)[None], [codes.shape[1]])


def _squared_differences(
    features: Tensor, widths: list[int], cells: Tensor, num_cells: int, contents: Tensor, signs: Tensor, weights: Tensor
) -> Tensor:
    """In shape (statistics, permutations): the sum of each group's squares, and over all rows also its squared sum."""
    (holders, rows, counts), weights = contents[:, contents[1] < len(features)], weights[: len(features)]
    # One sum of features for each cell and each hand that holds rows there.
    places, order = (cells[rows] * len(signs) + holders).sort(stable=True)
    occupied = places.unique_consecutive()
    starts = torch.searchsorted(places, occupied)
    sums = embedding_bag(rows[order], features, starts, mode="sum", per_sample_weights=counts[order].to(signs))
    sizes = (occupied // len(signs)).bincount(minlength=num_cells).tolist()
    scales = (1 + linalg.group_squares(features, cells, num_cells, weights)).rsqrt()

    groups, squares = indicators(widths, signs.device).T, signs.new_zeros(features.shape[1], signs.shape[1])
    for in_cell, hands, scale in zip(sums.split(sizes), (occupied % len(signs)).split(sizes), scales, strict=True):
        differences = (in_cell * scale).T @ signs.index_select(0, hands)
        squares.addcmul_(differences, differences)
    return torch.cat([groups @ squares, (groups @ differences).square()]) if num_cells == 1 else groups @ squares
