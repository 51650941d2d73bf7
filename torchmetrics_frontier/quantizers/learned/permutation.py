"""A test of P = Q on the views. They never saw the sides, so permuting those needs no other fit.

It is exact for independent rows and for pairs, and holds for other groups once there are a few dozen.

Each side's rows are put at random into hands of one size. If P = Q, a hand is as likely on one side as on the other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.nn.utils.rnn import pad_sequence

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.groups import units_of
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.estimation.permutation import NUM_PERMUTATIONS, flips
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
from torchmetrics_frontier.quantizers.learned.model import Model

#: So many axes are multiplied in pairs, to show a change in correlations.
_NUM_PAIRED = 32
#: Single columns are tested on the first rows that hold so many values. Faults that need more rows show in the moments.
_CODED_VALUES = 2**21
#: The further shapes of a column show mostly in its rare values.
_SMOOTH_SHAPES = 3
#: Groups are dealt to so many units. The test loses about one part in this number of its evidence.
_NUM_UNITS = 256
#: With fewer groups of a side in each cell, flipped signs understate the noise within cells.
_GROUPS_PER_CELL = 8
#: With this share of the rows in pairs, the others are too few to skew the flipped signs.
_PAIRED_SHARE = 0.75
#: The mean difference of the columns has this lead in standard errors. It then gets about half of the test's level.
_LEAD_OF_THE_MEAN = 2.5
#: The smaller side fills at least so many hands. The test loses about one part in this number of its evidence.
_HANDS_PER_SIDE = 128
#: Deals are drawn so many at a time.
_CHUNK = 100


class _Deals(NamedTuple):
    """Which of the `holders` has what `amounts` of which `rows`, and each holder's sign in each deal.

    Features are centred and scaled with the rows' `weights`. Only an exact deal `judges_skewed` statistics, such as the
    count of a small cell or a sum of energies. Flipped signs would take their noise from too few rows.
    """

    holders: Tensor
    rows: Tensor
    amounts: Tensor
    signs: Tensor
    weights: Tensor
    judges_skewed: bool = False
    most_cells: float = np.inf


def p_value(
    models: Sequence[Model], rows: Tensor, halves: Integers, counts: Integers, names: Keys | None, seed: int
) -> float:
    """From each row's count on both sides, and the `names` of any groups. Each model views its half of the `rows`.

    Every kind of features gives a statistic, and a soft maximum joins them.
    """
    device, by_half, of_columns = rows.device, [], []
    if names is not None and len(models) > 1:  # the columns need no fit, so all rows can be compared at once
        columns = models[0].geometry.scaling(rows[None, :, : len(models[0].geometry.axes)].clone())
        of_columns = [_statistics(Block(columns, [columns.shape[2]]), _of_groups(counts, names, seed, device))]
    for half, model in enumerate(models):
        if not (own := counts[:, halves == half]).any(1).all():
            continue
        part = rows if len(models) == 1 else rows[torch.from_numpy(halves == half).to(device)]
        views = model.views(model.geometry.read(part[None]))
        if names is None:
            overall = within_cells = _of_rows(own, views, seed)
        else:
            overall = _of_groups(own, names[halves == half], seed, device)
            within_cells = _of_groups(_on_first_rows(own, names[halves == half]), names[halves == half], seed, device)
        blocks = _blocks(model.geometry, views, overall.judges_skewed)
        by_half.append(torch.cat([_statistics(b, overall if b.cells is None else within_cells) for b in blocks]))

    of_views = [pad_sequence(by_half).sum(1)] if by_half else []
    statistics = torch.cat(of_columns + of_views).double()
    spreads = statistics.std(1, keepdim=True) + 1e-3  # the constant silences a statistic that only rounding moves
    scores = (statistics - statistics.mean(1, keepdim=True)) / spreads
    scores[: len(of_columns)] += _LEAD_OF_THE_MEAN
    joined = scores.logsumexp(0)
    return float((joined >= joined[0] - 1e-6).double().mean())


def are_pairs(counts: Integers, names: Keys) -> bool:
    """Whether most rows are in groups with one row of each side, which flipped signs exchange exactly."""
    index = np.unique(names, return_inverse=True)[1]
    real, fake = (np.bincount(index, side) for side in counts)
    return bool(2 * ((real == 1) & (fake == 1)).sum() > _PAIRED_SHARE * counts.sum())


def _of_rows(counts: Integers, views: Views, seed: int) -> _Deals:
    """Rows are dealt within their strata, so that the test also holds where both sides got the same conditions."""
    rng = np.random.default_rng(seed)
    strata = [
        block.cells.flatten().cpu().numpy() for block in views.blocks if block.are_strata and block.cells is not None
    ]
    hands = Hands.of(counts, strata[0] if strata else np.zeros_like(counts[0]), rng)
    return _on(views.cells.device, hands.holders, hands.rows, hands.counts, hands.deal(rng), counts.sum(0))._replace(
        judges_skewed=True
    )


def _of_groups(counts: Integers, names: Keys, seed: int, device: torch.device) -> _Deals:
    """Each unit's share of the difference gets a random sign. One more holder takes out what that adds to a side."""
    units, pooled, rows = units_of(names, _NUM_UNITS), counts.sum(0), np.arange(counts.shape[1])
    amounts = (counts[0] * counts[1].sum() - counts[1] * counts[0].sum()) / pooled.sum()
    # Each group counts once a side in the means, or a large one would be compared mostly with itself.
    index, signs = np.unique(names, return_inverse=True)[1], flips(_NUM_UNITS, seed)
    weights = np.sum([side / np.bincount(index, side)[index].clip(min=1) for side in counts], 0)
    signs = np.vstack([signs, -amounts @ signs[units]])
    holders = np.r_[units, np.full_like(units, _NUM_UNITS)]
    deals = _on(device, holders, np.r_[rows, rows], np.r_[amounts, weights / weights.sum()], signs, weights)
    sizes = np.array([np.bincount(index, side) for side in counts])
    most_cells = (sizes.sum(1) ** 2 / np.square(sizes).sum(1)).min() / _GROUPS_PER_CELL
    return deals._replace(judges_skewed=are_pairs(counts, names), most_cells=most_cells)


def _on_first_rows(counts: Integers, names: Keys) -> Integers:
    """Each group's count on a side goes to its first row there. A cell has too few groups to tell how each spreads."""
    moved = np.zeros_like(counts)
    for own, target in zip(counts, moved, strict=True):
        places = np.flatnonzero(own)
        _, firsts, index = np.unique(names[places], return_index=True, return_inverse=True)
        target[places[firsts]] = np.bincount(index, own[places])
    return moved


def _on(device: torch.device, holders: Integers, rows: Integers, *numbers: NDArray[Any]) -> _Deals:
    places = torch.from_numpy(np.stack([holders, rows])).to(device)
    amounts, signs, weights = (torch.from_numpy(part).float().to(device) for part in numbers)
    return _Deals(places[0], places[1], amounts, signs, weights)


def _statistics(block: Block, deals: _Deals) -> Tensor:
    return torch.cat([_squared_differences(*table, deals) for table in _tables(block, deals)])


def _tables(block: Block, deals: _Deals) -> Iterator[tuple[Tensor, list[int], Tensor, int]]:
    """Centred features, the widths of their kinds, each row's cell and the number of cells."""
    weights, first = deals.weights[: block.features.shape[1]], 0
    if block.cells is None:
        features = block.features[0]
        yield (
            features - weights @ features / weights.sum().clamp(min=1e-9),
            block.widths,
            torch.zeros_like(weights).long(),
            1,
        )
        return
    for features, cells, size in zip(block.features[0].unbind(1), block.cells[0].T, block.sizes, strict=True):
        cells, first, ones = cells - first, first + size, features.new_ones(len(cells), 1)
        if size > max(block.sizes[0], deals.most_cells):
            return
        sums, totals = (linalg.group_sums(values, cells, size, weights) for values in (features.contiguous(), ones))
        yield features - (sums / totals.clamp(min=1e-9))[cells], block.widths, cells, size
        if deals.judges_skewed and size > 1 and len(block.widths) > 1:  # once for each kind of cells
            yield ones, [1], cells, size


def _blocks(geometry: Geometry, views: Views, judges_skewed: bool) -> Iterator[Block]:
    yield from views.blocks
    within_cells = [next(block for block in views.blocks if block.clarity is not None)]
    if judges_skewed:  # merged cells are ragged, and those of k-means better show what changes along one direction
        frames, cells = geometry.frames.straightened(views.reading.coordinates[0], geometry.tree.sizes)
        within_cells.append(replace(geometry, frames=frames).local_moments(views.reading.coordinates, cells[None], 0.0))
        yield within_cells[-1]
    # The spread along each of a cell's own axes. A correlation that one side lacks shows in the first and the last.
    for local in within_cells:
        yield local._replace(features=local.features[..., : local.widths[0]].square(), widths=local.widths[:1])
    yield Block(views.bands, [views.bands.shape[2]])
    white, pairs = geometry.whitened(views)[0], products(views.residuals[..., :_NUM_PAIRED])
    yield Block(white, widths_of(STRETCHES, white.shape[2]))
    if pairs:
        yield Block(torch.cat(pairs, 2), [len(pairs) * pairs[0].shape[2]])
    assert views.reading.codes is not None
    codes = views.reading.codes[0, : _CODED_VALUES // views.reading.codes.shape[2]].long()
    histograms = codes.new_zeros(NUM_CODES, codes.shape[1]).scatter_add_(0, codes, codes.new_ones(()).expand_as(codes))
    for shape in (
        shapes_of_codes(histograms.T).permute(2, 1, 0)[: None if judges_skewed else _SMOOTH_SHAPES] * len(codes) ** 0.5
    ):
        yield Block(shape.contiguous().gather(0, codes)[None], [codes.shape[1]])


def _squared_differences(features: Tensor, widths: list[int], cells: Tensor, num_cells: int, deals: _Deals) -> Tensor:
    """In shape (statistics, deals): the sum of each kind's squares, and over all rows also its squared sum."""
    is_held, signs, weights = deals.rows < len(features), deals.signs, deals.weights[: len(features)]
    holders, rows, amounts = deals.holders[is_held], deals.rows[is_held], deals.amounts[is_held]
    # One sum of features for each cell and each hand that holds rows there.
    places, order = (cells[rows] * len(signs) + holders).sort(stable=True)
    occupied = places.unique_consecutive()
    starts = torch.searchsorted(places, occupied)
    sums = embedding_bag(rows[order], features, starts, mode="sum", per_sample_weights=amounts[order])
    sizes = (occupied // len(signs)).bincount(minlength=num_cells).tolist()
    scales = (1 + linalg.group_squares(features, cells, num_cells, weights)).rsqrt()

    groups, squares = indicators(widths, signs.device).T, signs.new_zeros(features.shape[1], signs.shape[1])
    for in_cell, hands, scale in zip(sums.split(sizes), (occupied % len(signs)).split(sizes), scales, strict=True):
        differences = (in_cell * scale).T @ signs.index_select(0, hands)
        squares.addcmul_(differences, differences)
    has_sums = num_cells == 1 and deals.judges_skewed
    return torch.cat([groups @ squares, (groups @ differences).square()]) if has_sums else groups @ squares


@dataclass(frozen=True)
class Hands:
    """A row that is left over is a hand of its own, whose copies are dealt one by one.

    Attributes:
        holders: With `rows` and `counts`, which hand holds how many copies of which row.
        sides: How often each hand is on each side, in shape (2, hands).
        decks: Hands are exchanged only with others of their deck.
    """

    holders: Integers
    rows: Integers
    counts: Integers
    sides: Integers
    decks: Integers

    @classmethod
    def of(cls, counts: Integers, strata: Integers, rng: np.random.Generator) -> Hands:
        """From each row's count on both sides. No hand has rows of two strata."""
        num_rows, size = counts.shape[1], max(1, int(counts.sum(1).min()) // _HANDS_PER_SIDE)
        saves_time = counts.sum() < size * num_rows
        full, sides, decks, left = [np.empty((0, size), np.int64)], [], [], counts.copy()
        for stratum in np.unique(strata) if saves_time else ():
            inside = np.flatnonzero(strata == stratum)
            number = counts[:, inside].sum(1) // size
            # Few hands would hide the evidence in their rows.
            if number.min() < _HANDS_PER_SIDE // 16:
                continue
            for side, own in enumerate(counts[:, inside]):
                full.append(rng.permutation(inside.repeat(own))[: number[side] * size].reshape(-1, size))
                left[side] -= np.bincount(full[-1].ravel(), minlength=num_rows)
            sides.append(np.eye(2, dtype=np.int64).repeat(number, 1))
            decks.append(np.full(number.sum(), -1 - stratum))

        held, alone = np.concatenate(full), np.flatnonzero(left.any(0))
        pairs, copies = np.unique(np.arange(len(held))[:, None] * num_rows + held, return_counts=True)
        return cls(
            holders=np.r_[pairs // num_rows, len(held) + np.arange(len(alone))],
            rows=np.r_[pairs % num_rows, alone],
            counts=np.r_[copies, np.ones_like(alone)],
            sides=np.concatenate([*sides, left[:, alone]], 1),
            decks=np.concatenate([*decks, strata[alone]]),
        )

    def deal(self, rng: np.random.Generator) -> NDArray[np.float32]:
        """Each hand's surplus on the real side: as observed in the first column, and at random in the others."""
        surplus = np.empty((len(self.decks), 1 + NUM_PERMUTATIONS), np.float32)
        for deck in np.unique(self.decks):
            inside = np.flatnonzero(self.decks == deck)
            real, pooled = self.sides[0, inside], self.sides[:, inside].sum(0)
            expected = pooled * real.sum() / pooled.sum()
            surplus[inside, 0] = real - expected
            for start in range(1, 1 + NUM_PERMUTATIONS, _CHUNK):
                # One method takes time for each copy, and the other ten times as much for each hand.
                if pooled.sum() < 10 * len(pooled):
                    dealt = rng.multivariate_hypergeometric(pooled, int(real.sum()), _CHUNK, "count")
                else:
                    dealt = rng.multivariate_hypergeometric(pooled, int(real.sum()), _CHUNK, "marginals")
                surplus[inside, start : start + _CHUNK] = (dealt - expected).T
        return surplus
