"""From the rows on all ranks to precision, recall, density and coverage.

Each row has a ball that reaches to its k-th nearest row of the same side. Rows stay on their ranks as queries, and
each rank's rows visit all others in turn.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier._runtime.serialization import Report, plain
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SIDES, SampleSets, notes_on_repeats, prepare
from torchmetrics_frontier.neighbours import scan
from torchmetrics_frontier.two_sample.pipeline import require_scorable

Summary = Literal["precision", "recall", "density", "coverage"]
PARTS: tuple[str, ...] = get_args(Summary)
#: Each query keeps its neighbours so far, and a block has a group of columns for each.
MOST_NEIGHBOURS = 100
#: A squared distance is off by up to so many roundings of the squared lengths. A row that is so near a ball's edge is
#: on it, and so outside, as copies and whole numbers often are.
_ROUNDINGS = 16
#: float32 will do unless, for more than the second share of the rows, that margin is over the first share of a ball.
_WIDEST_MARGIN, _BLURRED_SHARE = 2e-4, 0.001
#: More empty balls than this move the values by more than their noise.
_EMPTY_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class PRDCReport(Report):
    """Precision, recall, density and coverage. A row's ball reaches to its k-th nearest row of the same side.

    Attributes:
        precision: The share of the fake rows that lie in a real row's ball.
        recall: The share of the real rows that lie in a fake row's ball.
        density: The mean number of real balls that a fake row lies in, over k. A perfect model has 1.
        coverage: The share of the real balls that hold a fake row.
        num_real: The real rows, over all ranks.
        num_fake: Likewise the fake rows.
        summary: Which of the four is the `value`, if one is.
    """

    precision: float = math.nan
    recall: float = math.nan
    density: float = math.nan
    coverage: float = math.nan
    num_real: int = 0
    num_fake: int = 0
    summary: Summary | None = None

    @property
    def parts(self) -> dict[str, float]:
        """The four numbers by their names."""
        return {part: getattr(self, part) for part in PARTS}

    @property
    def value(self) -> Any:
        """What `compute` returns, as floats."""
        return self.parts if self.summary is None else self.parts[self.summary]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"value": plain(self.value)}

    def __str__(self) -> str:
        parts = ", ".join(f"{part} {value:.4f}" for part, value in self.parts.items())
        return f"PRDC: {parts}\n  rows: {self.num_real:,} real, {self.num_fake:,} fake"


@dataclass(frozen=True)
class Overlap:
    notes: list[str]
    report: PRDCReport = field(default_factory=PRDCReport)


class _Balls(NamedTuple):
    """Rows, with the squares of their points' lengths and of their radii."""

    rows: Tensor
    squares: Tensor
    radii: Tensor

    @property
    def margins(self) -> Tensor:
        return _ROUNDINGS * torch.finfo(self.radii.dtype).eps * (self.squares + self.radii)

    def blurred(self) -> float:
        """About how many rows lie within a margin. An outlier's ball is huge, and its edge may cut through all."""
        usual = self.radii.nanmedian().clamp(min=torch.finfo(self.radii.dtype).tiny)
        is_wide = self.margins > _WIDEST_MARGIN * self.radii.sqrt() * self.radii.minimum(usual).sqrt()
        return float((self.radii / usual).clamp(min=1)[is_wide].sum())


def find_overlap(rows: Mapping[str, Rows], count: int, summary: Summary | None, world: World) -> Overlap:
    """With `count` neighbours. Every rank must call it."""
    sets = prepare(rows, world)
    if sets["real"].layout.is_labels:
        raise ValueError("Integers of shape (n,) are category labels, which have no neighbours. Pass rows of floats.")
    sizes, notes = (
        PRDCReport(num_real=sets["real"].size, num_fake=sets["fake"].size, summary=summary),
        notes_on_repeats(sets),
    )
    try:
        require_scorable(sets)
        if min(sizes.num_real, sizes.num_fake) <= count:
            raise UnscorableError(f"each side needs more rows than its {count} neighbours")
    except UnscorableError as error:
        return Overlap([str(error), *notes], sizes)
    real, fake, points = _balls(sets, count, world)
    if (empty := sum(world.gather(lambda: int((real.radii <= real.margins).sum())))) > _EMPTY_SHARE * sizes.num_real:
        notes.append(
            f"{empty:,} real rows have {count} or more copies, so their balls are empty and PRDC reads low even for a "
            "perfect model. The frontier integral suits such data."
        )
    in_real, in_fake, pairs, covered = _count(real, fake, points, world)
    shares = (
        in_real / sizes.num_fake,
        in_fake / sizes.num_real,
        pairs / (count * sizes.num_fake),
        covered / sizes.num_real,
    )
    return Overlap(notes, PRDCReport(*shares, sizes.num_real, sizes.num_fake, summary))


def _balls(sets: SampleSets, count: int, world: World) -> tuple[_Balls, _Balls, scan.Points]:
    def counted(side: str) -> Tensor:
        shard = sets[side].shard
        positions = np.flatnonzero(shard.is_counted)
        return (
            shard.rows.take(positions)
            if len(positions)
            else torch.empty(0, sets[side].layout.width, device=world.device)
        )

    def around(rows: Tensor, points: scan.Points) -> _Balls:
        # A row's own place is among its nearest.
        nearest = torch.full((len(rows), count + 1), math.inf, dtype=points.dtype, device=world.device)
        for visitors in _visits(rows, world):
            found = world.run(lambda: scan.least(rows, Rows([visitors]), points, count + 1)[0])  # noqa: B023
            nearest = torch.cat([nearest, found], 1).topk(count + 1, largest=False).values
        squares = points.squares(rows)
        return _Balls(rows, squares, (nearest[:, -1] + squares).clamp(min=0))

    def is_blurred(balls: _Balls, size: int) -> bool:
        return sum(world.gather(balls.blurred)) > _BLURRED_SHARE * size

    own = world.run(lambda: [counted(side) for side in SIDES])
    summaries = sets["real"].summaries
    points = _from_rank(
        max(summaries, key=lambda rank: summaries[rank].size), lambda: scan.Points.around(own[0]), world
    )
    real, fake = (around(rows, points) for rows in own)
    if is_blurred(real, sets["real"].size) or is_blurred(fake, sets["fake"].size):
        points = replace(points, dtype=torch.float64)
        real, fake = (around(rows, points) for rows in own)
    return real, fake, points


def _count(real: _Balls, fake: _Balls, points: scan.Points, world: World) -> tuple[int, int, int, int]:
    """Fakes in any real ball, real rows in any fake ball, pairs of a fake in a real ball, and real balls with any."""
    edges = real.radii - real.margins
    is_in_fake, is_covered = torch.zeros(2, len(edges), dtype=torch.bool, device=world.device)
    pairs, in_real = torch.zeros((), dtype=torch.int64, device=world.device), 0

    def meet(visitors: _Balls) -> dict[str, Tensor]:
        depths, their_edges = torch.full_like(visitors.radii, math.inf), visitors.radii - visitors.margins
        for part, start, scores in scan.blocks(real.rows, Rows([visitors.rows]), points):
            theirs = slice(start, start + scores.shape[1])
            beyond = scores[:, : len(depths[theirs])].add_((real.squares[part] - edges[part])[:, None])
            depths[theirs] = torch.minimum(depths[theirs], beyond.amin(0))
            is_covered[part] |= beyond.amin(1) < 0
            pairs.add_((beyond < 0).count_nonzero())
            is_in_fake[part] |= beyond.sub_(their_edges[theirs]).amin(1) < -edges[part]
        return {"is_in_real": (depths < 0).int()}

    for visitors in _visits(fake, world):
        in_real += int(world.sum(lambda: meet(visitors))["is_in_real"].count_nonzero())  # noqa: B023  (it runs at once)
    totals = np.sum(world.gather(lambda: torch.stack([is_in_fake.sum(), pairs, is_covered.sum()]).tolist()), 0)
    return in_real, int(totals[0]), int(totals[1]), int(totals[2])


def _visits[Part](own: Part, world: World) -> Iterator[Part]:
    """Each rank's own, one at a time."""
    return (_from_rank(rank, lambda: own, world) for rank in range(world.size))


def _from_rank[Part](rank: int, task: Callable[[], Part], world: World) -> Part:
    held: list[Part] = world.reduce(lambda: [task()] if world.rank == rank else [], lambda by_rank: by_rank[rank])
    return held[0]
