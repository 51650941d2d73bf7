"""Finds rows that are nearer to each other than independent samples can be.

A row's *radius* is its distance to about the 128th nearest row of a side, which lies outside any group. In D dimensions
chance puts 128·tᴰ rows within t radii. A few probes tell whether rows are much nearer, and only then are all searched.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import Shard
from torchmetrics_frontier.quantizers.sampling import Sample

Mask = NDArray[np.bool_]
#: Distances are taken along so many principal axes, which are read from so many rows.
_NUM_AXES, _ROWS_FOR_AXES = 64, 384
#: A column may be so many times as wide as three in four are. A wider one is shrunk, or it would hide the others.
_WIDEST = 3.0
_NUM_PROBES, _ROWS_IN_RADIUS, _FEWEST_LANDMARKS = 128, 128, 6
#: A clump of more than this share of a side is taken for a mode, so a radius holds no more.
_LARGEST_CLUMP = 1 / 16
#: Rows of one side form a clump if chance puts a row so near this rarely. If both sides show it, less is a sign.
_BY_CHANCE, _BY_CHANCE_ON_BOTH_SIDES = 0.002, 0.1
#: The standard errors by which generated rows must lie nearer to real ones than those do to each other.
_EVIDENCE_OF_PAIRS = 4.0
#: In radii, how far apart copies and near-duplicates may be. Looser clumps may be the data's own classes.
_COPY, _NEAR_DUPLICATE = 0.01, 0.5
#: The shares of a side's probes that show clumps and pairs, and that make a dependence evident. None is under 5 probes.
_SOME, _PAIRED, _EVIDENT, _FEWEST_PROBES = 0.08, 0.2, 0.5, 5
#: One kind of neighbour prevails if it is so many times as common as the other.
_PREVAILING = 4.0
#: Rows that were fed at most so many places apart are in sequence.
_IN_SEQUENCE = 32
#: Overlapping windows are looked for among so many values.
_COMPARED_VALUES = 2**15


class Finding(NamedTuple):
    """What the probes show.

    Attributes:
        reach: Rows within so many radii of each other belong together. It is 0 if none do.
        copy_reach: Those within so many are copies.
        most_fakes: A clump of more generated rows than this is a collapse or a mode, and no group.
        is_dependent: Whether rows depend on each other in a way that this does not undo.
    """

    reach: float = 0.0
    copy_reach: float = 0.0
    most_fakes: float = 1.0
    is_dependent: bool = False


class _Nearest(NamedTuple):
    """Each probe's distance to the nearest other row of a side, and whether that was fed right beside it."""

    distances: Floats
    is_in_sequence: Mask


@dataclass(frozen=True)
class Space:
    """Maps rows to points. A point's radius is the least of its distances to each side's `ranks`-th nearest landmark.

    Attributes:
        dimension: D, from how the distances grow beyond the radius.
        probes: Some of the landmarks, with their `keys`, `sides` and `radii`.
        has_windows: Whether rows hold the values of other rows in other columns.
    """

    centre: Tensor
    axes: Tensor
    landmarks: Tensor
    is_on_side: Mask
    ranks: Integers
    rows_in_radius: float
    dimension: float
    probes: Tensor
    keys: Keys
    sides: Integers
    radii: Floats
    has_windows: bool

    @classmethod
    def fit(cls, rows: Tensor, sample: Sample) -> Space:
        """From the `rows` of a sample, which are distinct."""
        # Few columns leave neighbours so near that float32 cannot tell them from copies.
        last = rows[-_ROWS_FOR_AXES:].to(torch.float64 if rows.shape[1] <= 16 else torch.float32)
        centre = linalg.quantile(last[:31], 0.5)
        offsets = (last - centre).clamp_(-linalg.FARTHEST, linalg.FARTHEST)
        spreads = offsets.abs().mean(0).clamp(min=1 / linalg.FARTHEST)
        scales = 1 / spreads.maximum(_WIDEST * linalg.quantile(spreads, 0.75))
        if rows.shape[1] <= _NUM_AXES:
            axes = scales.diag()
        else:
            scaled = offsets.mul_(scales)
            axes = scales[:, None] * torch.linalg.qr(scaled.T @ (scaled @ scaled[:_NUM_AXES].T)).Q
        landmarks = _points(rows, centre, axes)

        is_on_side, sizes = sample.counts > 0, np.array([part.num_distinct for part in sample.sets.values()])
        held = is_on_side.sum(1)
        wanted = (held * min(_ROWS_IN_RADIUS / sizes.min(), _LARGEST_CLUMP)).astype(np.int64)
        # A side of a few distinct rows has no radius.
        ranks = np.minimum(held // 4, np.maximum(_FEWEST_LANDMARKS, wanted)) * (held >= 8)
        # The sample begins with its frequent rows and ends with those behind the axes, so the probes come between.
        order = np.roll(np.arange(len(rows)), _ROWS_FOR_AXES + 4 * _NUM_PROBES)
        chosen = [order[side[order]][:_NUM_PROBES] for side in is_on_side]
        index, sides = np.concatenate(chosen), np.repeat([0, 1], [*map(len, chosen)])
        probes = landmarks[torch.from_numpy(index).to(rows.device)]
        squares, some = _squares(probes, landmarks), rows[: 1 + _COMPARED_VALUES // rows.shape[1]]
        on_host = torch.cat([squares.flatten(), some.flatten()]).cpu().numpy()
        to_landmarks, values = on_host[: squares.numel()].reshape(squares.shape), on_host[squares.numel() :]
        radii, beyond = (_radii(to_landmarks, is_on_side, factor * ranks) for factor in (1, 2))
        growths = [np.median(np.log(beyond[side] / radii[side])[sides == side]) for side in np.flatnonzero(ranks)]
        dimension, rows_in_radius = np.log(2) / max([1e-3, *growths]), max(1, (ranks * sizes / held.clip(min=1)).max())
        scale = is_on_side, ranks, rows_in_radius, dimension
        has_windows = _has_windows(values.reshape(some.shape))
        return cls(centre, axes, landmarks, *scale, probes, sample.keys[index], sides, radii.min(0), has_windows)

    def __call__(self, rows: Rows) -> Tensor:
        size = min(2 * block_size(rows.width, rows.device), 1 << len(self.landmarks).bit_length())
        return rows.map(lambda block: _points(block, self.centre, self.axes), size)

    def nearest(self, points: Tensor, shard: Shard) -> _Nearest:
        """Among one rank's `points` of a side."""
        if len(shard.distinct) == len(points):
            positions = np.arange(len(points))
        else:
            positions = shard.positions
            points = points[torch.from_numpy(positions).to(points.device)]
        size, found = 8 * block_size(1, points.device), []
        for start in range(0, len(points), size):
            squares = _squares(self.probes, points[start : start + size])
            values, index = squares.topk(min(2, squares.shape[1]), largest=False)  # one may be the probe itself
            found.append(torch.stack([values.double(), index + start]))
        values, places = torch.cat(found, 2).cpu().numpy()
        places = positions[places.astype(np.int64)]
        is_itself = shard.keys[places] == self.keys[:, None]
        values[is_itself] = np.inf
        gaps = np.abs(places - (places * is_itself).sum(1, keepdims=True))[np.arange(len(places)), values.argmin(1)]
        return _Nearest(np.sqrt(values.min(1).clip(min=0)), is_itself.any(1) & (gaps <= _IN_SEQUENCE))

    def judge(self, by_side: list[list[_Nearest]], sizes: Integers, has_ids: Mask) -> Finding:
        """From what the ranks have found on each side, and the sides' numbers of distinct rows."""
        distances = np.array([np.min([part.distances for part in parts], 0) for parts in by_side]) / self.radii
        own, other = np.where(self.sides, distances[::-1], distances)
        loose = self._reach(_BY_CHANCE)
        near, copy = min(loose, _NEAR_DUPLICATE), min(loose, _COPY)
        has_windows = self.has_windows and not has_ids.any()
        if reach := self._reach_of_pairs(distances[0]):
            return Finding(reach, copy, _PREVAILING * max(1, sizes[1] / sizes[0]), has_windows)

        def clumps(reach: float) -> Floats:
            """By side. Where the other side is as near, they are modes of the data."""
            shares = self._shares(own < reach)
            are_modes = shares.max() <= _PREVAILING * self._shares(other < reach).max()
            return np.where((shares < _SOME) | are_modes, 0.0, shares)

        real, fake = clumps(near)
        reach = near if real else copy * clumps(copy).any()
        # Far more clumps than the data has are a collapse.
        links_fakes = bool(fake <= 2 * real)
        is_left = ~has_ids[self.sides] & (own >= np.where((self.sides == 0) | links_fakes, reach, min(reach, copy)))
        is_in_sequence = np.any([part.is_in_sequence for parts in by_side for part in parts], 0)
        is_dependent = self._are_clumped(own, other, is_left, is_in_sequence, sizes) or has_windows
        return Finding(reach, copy, np.inf if links_fakes else 1, is_dependent)

    def _reach_of_pairs(self, to_real: Floats) -> float:
        """The longest within which generated rows have a real one, and real rows hardly have another. Or else 0."""
        counts = np.bincount(self.sides, minlength=2).clip(min=1)
        for reach in 0.9 ** np.arange(64):
            real, fake = np.bincount(self.sides, to_real < reach, 2) / counts
            error = np.sqrt((real + fake) / 2 * (1 - (real + fake) / 2) * (1 / counts).sum())
            if real < _SOME and fake > max(_PAIRED, real + _EVIDENCE_OF_PAIRS * error):
                return float(reach)
        return 0.0

    def _are_clumped(self, own: Floats, other: Floats, is_left: Mask, is_in_sequence: Mask, sizes: Integers) -> bool:
        """Whether many probes keep to rows of their own side, though the sides lie among each other."""
        is_clumped, excess = (
            is_left & (own < other) & (other < 1 + 4 / self.dimension),
            np.maximum(1, sizes / sizes[::-1]),
        )

        def too_near(chance: float) -> Floats:
            reach = self._reach(chance)
            return self._shares(is_clumped & (own < reach)) - float(self._shares(other < reach).max())

        # Data that is sorted by class has near rows in sequence too, but there the other side is as often nearer.
        as_often = np.maximum(
            self._shares(is_in_sequence & (other < own)),
            _FEWEST_PROBES / np.bincount(self.sides, minlength=2).clip(min=1),
        )
        by_chance = np.maximum(_PREVAILING * excess * as_often, _PAIRED + 8 * _IN_SEQUENCE / sizes)
        is_evident = max(too_near(_BY_CHANCE).max(), too_near(_BY_CHANCE_ON_BOTH_SIDES).min()) > _EVIDENT
        return bool(is_evident or (self._shares(is_clumped & is_in_sequence) > by_chance).any())

    def _reach(self, chance: float) -> float:
        return float((chance / self.rows_in_radius) ** (1 / self.dimension))

    def _shares(self, is_so: Mask) -> Floats:
        """Of each side's probes."""
        found = np.bincount(self.sides, is_so, 2)
        return np.where(found >= _FEWEST_PROBES, found / np.bincount(self.sides, minlength=2).clip(min=1), 0.0)

    def links(self, points: Tensor, reach: float) -> tuple[Integers, Floats]:
        """All pairs of distinct `points` within `reach` of each other, in shape (2, pairs), and how near they are.

        It never looks at the sides. If it did, equal sides would not stay equal within and between the groups.
        """
        queries, targets = linalg.as_queries(points), linalg.as_targets(points)
        by_block = (_squares(block, self.landmarks).cpu().numpy() for block in points.split(4096))
        on_host = np.concatenate([_radii(squares, self.is_on_side, self.ranks).min(0) for squares in by_block])
        radii, size = torch.from_numpy(on_host**2).to(points), max(256, block_size(len(points), points.device))
        pairs, squares = [], []
        for start in range(0, len(points), size):
            part = slice(start, start + size)
            is_near = queries[part] @ targets[:, start:] < reach**2 * radii[part, None]
            first, second = is_near.nonzero().T + start
            relative = (points[first] - points[second]).square().sum(1) / radii[first].minimum(radii[second])
            is_kept = (first < second) & (relative < reach**2)
            pairs.append(torch.stack([first, second])[:, is_kept])
            squares.append(relative[is_kept])
        return torch.cat(pairs, 1).cpu().numpy(), torch.cat(squares).sqrt().double().cpu().numpy()


def _squares(points: Tensor, others: Tensor) -> Tensor:
    return others.square().sum(1).addmm(points, others.T, alpha=-2).add_(points.square().sum(1, keepdim=True))


def _radii(squares: NDArray[np.floating], is_on_side: Mask, ranks: Integers) -> Floats:
    """In shape (sides, points), from the squared distances to the landmarks."""
    radii = np.full((len(ranks), len(squares)), np.inf)
    for side in np.flatnonzero(ranks):
        radii[side] = np.partition(squares.compress(is_on_side[side], 1), ranks[side])[:, ranks[side]]
    return np.asarray(np.sqrt(radii.clip(min=1e-30)))


def _points(rows: Tensor, centre: Tensor, axes: Tensor) -> Tensor:
    return linalg.product(rows - centre, axes).nan_to_num_().clamp_(-linalg.FARTHEST, linalg.FARTHEST)


def _has_windows(rows: NDArray[np.floating]) -> bool:
    """Values on a grid recur within a column as often as between two. Those of windows recur only between them."""

    def ties(values: NDArray[np.floating]) -> int:
        return int((np.diff(np.sort(values)) == 0).sum())

    between = ties(rows.ravel()) - ties(rows)
    return between > max(rows.size / 50, min(rows.shape[1], 64) * 4 * ties(rows.T)) and len(rows) >= 16
