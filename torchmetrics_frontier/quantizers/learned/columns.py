"""Single columns: their scale, and a code for each value that says where it ranks and whether it recurs."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.quantizers.learned.rounding import Snapping

#: Columns are judged by so many rows: at least enough for a 99th percentile, and more if there are few columns.
_FEWEST_PROBED, _MOST_PROBED, _PROBED_VALUES = 512, 8192, 2**17
#: Values are clipped this many deviations out. Any gentler squashing would blur the thin directions of the bulk.
_FARTHEST = 10.0
#: In units of the radius. Columns that together are narrower than the first show at no blur, so they may be enlarged
#: to it. One that is wider than the second is shrunk. That keeps all variances within what float64 can decompose.
_NARROWEST, _WIDEST = 2.0**-12, 8.0
#: Ranks are cut at equal steps of their normal scores, out to this many deviations.
NUM_RANKS, _LAST_SCORE = 32, 3.2
NUM_CODES = 2 * NUM_RANKS
#: Each column's range is cut into slots, each of which can hold one recurring value. All slots stay in the cache.
_FEWEST_SLOTS, _MOST_SLOTS, _ALL_SLOTS = 64, 2048, 2**16
#: A histogram takes as much room as 2,000 rows of its column, so of very wide rows only so many columns get one.
_MOST_CODED = 4096
#: A column that is so many times as narrow as the widest is taken to have other units.
_OTHER_UNITS = 100.0


@dataclass(frozen=True)
class Scaling:
    """x ↦ factor·(x − mean), clipped, in units of the radius. Any `snapping` comes first."""

    snapping: Snapping | None
    lowest: Tensor
    highest: Tensor
    mean: Tensor
    factors: Tensor
    deviations: Tensor

    @classmethod
    def fit(cls, rows: Tensor, radius: float, snapping: Snapping | None = None) -> Scaling:
        rows = snapping(rows) if snapping else rows
        probed = probe(rows)[:_FEWEST_PROBED].T.double().contiguous()
        centre = linalg.quantile(probed[:, :63].T, 0.5)
        gaps = (probed - centre[:, None]).abs()
        largest = gaps.topk(1 + gaps.shape[1] // 10).values
        deviations = gaps.minimum(largest[:, gaps.shape[1] // 100, None]).square().mean(1).sqrt()
        # A column that is constant in 99% of the rows is scaled by its rare values.
        farthest = torch.maximum(rows.amax(0) - centre, centre - rows.amin(0))
        deviations = torch.where(deviations > 0, deviations, farthest / _FARTHEST).clamp(1e-38, 1e37)
        if radius:  # a far minority is clipped, and does not get the whole column shrunk
            deviations = deviations.minimum(largest[:, -1].clamp(min=max(1e-38, _WIDEST * radius)))
        scaled = (deviations / max(radius, 1e-100)).clamp(_NARROWEST / len(centre) ** 0.5, _WIDEST)
        factors = torch.where(farthest > 0, scaled / deviations, 0).clamp(max=torch.finfo(torch.float32).max)
        lowest, highest = (centre + _FARTHEST * sign * deviations for sign in (-1, 1))
        mean = probed.T.clamp(lowest, highest).mean(0)
        return cls(snapping, *(part.float() for part in (lowest, highest, mean, factors, deviations)))

    @property
    def spreads(self) -> Tensor:
        """The deviations of the scaled columns."""
        return self.deviations * self.factors

    def __call__(self, rows: Tensor) -> Tensor:
        """It overwrites `rows`."""
        rows = self.snapping(rows) if self.snapping else rows
        return rows.clamp_(self.lowest, self.highest).sub_(self.mean).mul_(self.factors)


@dataclass(frozen=True)
class Coding:
    """Gives each value its rank's bin, plus `NUM_RANKS` if it recurs, as flags, integers and clipped values do.

    It codes every `stride`-th column. The tables have an entry for each slot of each of those: its most frequent
    value, or NaN, and its bin. `values` are the means of each column's codes.
    """

    stride: int
    slots: Slots
    recurring: Tensor
    ranks: Tensor
    values: Tensor

    @classmethod
    def fit(cls, columns: Tensor) -> Coding:
        stride = -(-columns.shape[1] // _MOST_CODED)
        ordered = probe(columns[:, ::stride]).T.contiguous().sort(1).values
        (width, length), slots = ordered.shape, Slots.fit(ordered[:, 0], ordered[:, -1])
        index, places = slots(ordered.T).T % slots.count, torch.arange(length, device=ordered.device)
        is_first = pad(ordered[:, 1:] != ordered[:, :-1], (1, 0))
        repeats = places - (places * is_first).cummax(1).values
        empty = index.new_zeros(width, slots.count)
        best = empty.scatter_reduce(1, index, repeats * length + places, "amax")
        recurring = torch.where(best >= length, ordered.gather(1, best % length), torch.nan)

        counts = empty.scatter_add(1, index, torch.ones_like(index))
        scores = torch.special.ndtri((counts.cumsum(1) - counts / 2 + 0.5) / (length + 1))
        ranks = ((scores / _LAST_SCORE + 1) * (NUM_RANKS / 2)).clamp(0, NUM_RANKS - 1)
        codes = ranks.long().gather(1, index) + NUM_RANKS * (recurring.gather(1, index) == ordered)
        codes += torch.arange(0, width * NUM_CODES, NUM_CODES, device=codes.device)[:, None]
        values = linalg.group_means(ordered.view(-1, 1), codes.flatten(), width * NUM_CODES)
        return cls(stride, slots, recurring, ranks.to(torch.uint8), values.view(width, NUM_CODES))

    def __call__(self, columns: Tensor) -> Tensor:
        columns = columns[..., :: self.stride]
        index = self.slots(columns)
        tables = (table.view(-1).expand(*index.shape[:-1], -1) for table in (self.recurring, self.ranks))
        recurring, ranks = (table.gather(-1, index) for table in tables)
        return ranks.add_((recurring == columns).view(torch.uint8), alpha=NUM_RANKS)


@dataclass(frozen=True)
class Slots:
    """Cuts each column into `count` equal slots, numbered on from the `firsts` to the `lasts` of each column."""

    count: int
    steps: Tensor
    origins: Tensor
    firsts: Tensor
    lasts: Tensor

    @classmethod
    def fit(cls, lowest: Tensor, highest: Tensor) -> Slots:
        """The first and the last slot are for values beyond these."""
        count = min(_MOST_SLOTS, max(_FEWEST_SLOTS, _ALL_SLOTS // len(lowest)))
        steps = (count - 2.5) / (highest - lowest).clamp(min=1e-20)
        firsts = torch.arange(0, count * len(lowest), count, dtype=lowest.dtype, device=lowest.device)
        return cls(count, steps, firsts + 1.25 - lowest * steps, firsts, firsts + (count - 1))

    def __call__(self, columns: Tensor) -> Tensor:
        return self.origins.addcmul(columns, self.steps).clamp_(self.firsts, self.lasts).long()


def shapes_of_codes(counts: Tensor) -> Tensor:
    """Five functions of a column's code: whether it recurs, and the first four powers of its normal score.

    They are orthonormal and centred under the `counts` of shape (columns, codes), and have shape (columns, codes, 5).
    """
    codes = torch.arange(NUM_CODES, device=counts.device, dtype=torch.float64)
    scores = (codes % NUM_RANKS + 0.5) * (2 / NUM_RANKS) - 1
    basis = torch.stack([scores**0, codes // NUM_RANKS, scores, scores**2, scores**3, scores**4], 1)
    gram = (counts.double() @ (basis[:, :, None] * basis[:, None]).flatten(1)).unflatten(1, (6, 6))
    # The ridge silences a function that a column of few values cannot tell from the earlier ones.
    ridge = 1e-6 * (1 + gram[:, :1, :1]) * torch.eye(6, device=counts.device)
    factor = torch.linalg.cholesky_ex(gram + ridge).L
    inverse: Tensor = torch.linalg.solve_triangular(
        factor, torch.eye(6, dtype=factor.dtype, device=factor.device), upper=False
    )
    return basis.float() @ inverse[:, 1:].mT.float()


def lies_in_small_columns(codes: Tensor, counts: Integers, deviations: Tensor) -> bool:
    """Whether such columns hold most of the χ² that chance does not explain, or are most columns if there is none."""
    is_small = (deviations > 0) & (deviations * _OTHER_UNITS < deviations.max())
    if not is_small.any():
        return False
    sides, index = torch.from_numpy(counts).to(deviations), codes.long()
    empty = deviations.new_zeros(NUM_CODES, len(deviations))
    real, fake = (empty.scatter_add(0, index, side[:, None].expand(index.shape)) for side in sides)
    n, m = sides.sum(1).clamp(min=1)
    squares, degrees = (
        ((m * real - n * fake).square() / (n * m * (real + fake).clamp(min=1))).sum(0),
        (real + fake > 0).sum(0),
    )
    evidence = (squares - degrees - 4 * (2 * degrees).sqrt()).relu() + (deviations > 0) * 1e-3
    return bool(evidence[is_small].sum() >= evidence[~is_small].sum())


def probe(rows: Tensor) -> Tensor:
    return rows[: min(_MOST_PROBED, max(_FEWEST_PROBED, _PROBED_VALUES // rows.shape[1]))]
