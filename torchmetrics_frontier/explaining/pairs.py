"""How two columns go together on each side, apart from how each is spread."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchmetrics_frontier.data.rows import Floats, Integers
from torchmetrics_frontier.data.tables import Kind
from torchmetrics_frontier.explaining.findings import Sides, chi_square_tail, deviance
from torchmetrics_frontier.explaining.values import spelled

#: Many numbers are cut into so many ranges. So many categories are kept apart, if they are in this share of the rows.
_NUM_RANGES, _MOST_LEVELS, _RAREST = 5, 16, 0.005
#: Enough rounds of proportional fitting for the digits that matter here.
_ROUNDS = 20
#: Two columns have an order if one side breaks it in at most this share of its rows.
_EXCEPTIONS = 0.002
#: Two correlations or an order say more than one cell of a table, so their evidence counts so many times.
_PLAINER = 2.0


class Difference(NamedTuple):
    """`p_value` allows for all that was tried on this column or pair."""

    sentence: str
    evidence: float
    p_value: float
    is_specific: bool = False


@dataclass(frozen=True)
class Column:
    """Both sides' values, the real ones first. They are floats, or for categories the places in `labels`, or −1."""

    name: str
    values: Any
    num_real: int
    labels: list[str] | None = None
    kind: Kind = "category"

    @property
    def is_date(self) -> bool:
        return self.kind in ("date", "time")

    @cached_property
    def distinct(self) -> tuple[Any, Integers, Integers]:
        """The sorted distinct values, each row's place among them, and their counts. A NaN comes last."""
        return np.unique(self.values, return_inverse=True, return_counts=True)

    @cached_property
    def levels(self) -> tuple[Integers, list[str]]:
        """A few kinds of value, chosen blind to the sides, with their names. The last is that of gaps."""
        if self.labels is not None:
            counts = np.bincount(self.values + 1, minlength=len(self.labels) + 1)[1:]
            kept = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, (counts >= _RAREST * len(self.values)).sum())]
            places = np.append(np.full(len(self.labels), len(kept)), len(kept) + 1)
            places[kept] = range(len(kept))
            return places[self.values], [*(self.labels[i] for i in kept), "a rare value", "a gap"]
        distinct, places, counts = self.distinct
        tops = distinct[~np.isnan(distinct)]
        if not len(tops):
            return places, ["a gap"]
        ordered = tops.repeat(counts[: len(tops)])
        if len(tops) > _MOST_LEVELS:
            tops = np.unique(ordered[(len(ordered) - 1) * np.arange(1, _NUM_RANGES + 1) // _NUM_RANGES])
        bottoms = ordered[np.append(0, np.searchsorted(ordered, tops[:-1], "right"))]
        names = [
            " to ".join(dict.fromkeys(spelled(v, self.kind) for v in ends)) for ends in zip(bottoms, tops, strict=True)
        ]
        return np.searchsorted(tops, distinct)[places], [*names, "a gap"]

    @cached_property
    def ranks(self) -> list[Floats]:
        """Within each side, standardized, and NaN for gaps."""
        distinct, places, _ = self.distinct

        def of_side(own: Integers) -> Floats:
            counts = np.bincount(own, minlength=len(distinct)) * ~np.isnan(distinct)
            if np.count_nonzero(counts) < 2:
                return np.full(len(own), np.nan)
            centred = counts.cumsum() - (counts + counts.sum()) / 2
            standard = centred / np.sqrt(np.average(centred**2, weights=counts))
            return np.asarray(np.where(np.isnan(distinct), np.nan, standard)[own])

        return [of_side(side) for side in np.split(places, [self.num_real])]


def counts_of(first: Column, second: Column) -> Floats:
    """By side and by the levels of both."""
    (ours, our_names), (theirs, their_names) = first.levels, second.levels
    cells, shape = ours * len(their_names) + theirs, (len(our_names), len(their_names))
    by_side = [np.bincount(side, minlength=shape[0] * shape[1]) for side in np.split(cells, [first.num_real])]
    return np.array(by_side, np.float64).reshape(2, *shape)


def beyond(counts: Floats, weight: float) -> float:
    """The evidence, beyond chance, that the second column differs between the sides where the first is the same."""
    expected = counts.sum(0) * counts.sum(2, keepdims=True) / counts.sum((0, 2)).clip(min=1)[:, None]
    degrees = int((counts.any(2).all(0) * (counts.any(0).sum(1) - 1)).sum())
    return weight * float(deviance(counts, expected).sum()) - degrees


def difference_of(first: Column, second: Column, sides: Sides, level: float) -> Difference | None:
    """`None` unless its p-value is within `level`."""
    found = [_of_cells(first, second, sides, level / 3)]
    if first.labels is None and second.labels is None:
        found += [_of_correlations(first, second, sides), _of_order(first, second, sides)]
    if not (passed := [one for one in found if one and 3 * one.p_value <= level]):
        return None
    chosen = max(passed, key=lambda one: one.evidence * (_PLAINER if one.is_specific else 1))
    return chosen._replace(evidence=max(one.evidence for one in passed), p_value=3 * min(one.p_value for one in passed))


def _of_cells(first: Column, second: Column, sides: Sides, level: float) -> Difference | None:
    """A cell must stand out among the rows of its level in either column, or a fault of one column would explain it."""
    counts = counts_of(first, second)
    totals = np.broadcast_arrays(counts.sum(2, keepdims=True), counts.sum(1, keepdims=True))
    evidence = np.minimum(*(_evidence_within(counts, total) for total in totals)) * sides.weight
    tried = int((counts.sum(0) >= 5).sum())
    if not tried or tried * chi_square_tail(evidence.max(), 1) > 10 * level:  # the exact test is stricter still
        return None
    row, column = np.unravel_index(evidence.argmax(), evidence.shape)
    among = (Sides(total[0, row, column], total[1, row, column], sides.weight) for total in totals)
    p_value = tried * max(own.p_value(counts[:, row, column]) for own in among)

    # What the cells would hold if the sides differed in each column, but not in how the two go together.
    expected = np.ones_like(counts)
    for axis in (0, 1, 2) * _ROUNDS:
        expected *= counts.sum(axis, keepdims=True) / expected.sum(axis, keepdims=True).clip(min=1e-300)
    degrees = max(1, int(counts.any(0).sum() - counts.any((0, 1)).sum() - counts.any((0, 2)).sum() + 1))
    together = sides.weight * float(deviance(counts, expected).sum())
    is_named = np.logical_and.outer(*(np.array(column.levels[1]) != "a rare value" for column in (first, second)))
    surprise = (deviance(counts, expected) - 2 * (counts - expected)).sum(0)
    row, column = np.unravel_index(
        (np.minimum(surprise, evidence) * np.where(is_named, 1, 0.5)).argmax(), surprise.shape
    )
    ours, theirs, cell = first.levels[1][row], second.levels[1][column], counts[:, row, column]
    sentence = f"({ours}, {theirs}) is in {sides.shares(cell, 'row')}"
    # The faults of the columns themselves may hide it in the whole.
    if sides.evidence(cell) < evidence[row, column] / 2 and (within := counts[:, row].sum(1)).all():
        shares = Sides(within[0], within[1]).shares(cell, "row")
        sentence = f"where {first.name} is {ours}, {second.name} is {theirs} in {shares}"
    return Difference(sentence, together - degrees, max(p_value, chi_square_tail(together, degrees)))


def _evidence_within(counts: Floats, totals: Floats) -> Floats:
    table = np.stack([counts, totals - counts])
    expected = table.sum(1, keepdims=True) * totals / totals.sum(0).clip(min=1)
    return np.asarray(deviance(table, expected).sum((0, 1)))


def _of_correlations(first: Column, second: Column, sides: Sides) -> Difference | None:
    correlations, variance = [], 0.0
    for ours, theirs in zip(first.ranks, second.ranks, strict=True):
        products = ours * theirs
        both = ~np.isnan(products)
        if (count := np.count_nonzero(both)) < 30:
            return None
        if count < len(products):
            ours, theirs = ours[both], theirs[both]
            if not (spread := ours.std() * theirs.std()):
                return None
            products = (ours - ours.mean()) * (theirs - theirs.mean()) / spread
        correlations.append(float(products.mean()))
        # Never below that of independent columns, since a few rows of rare values can carry all of it.
        variance += max(1.0, float(products.var())) / (sides.weight * count)
    evidence = (correlations[0] - correlations[1]) ** 2 / variance
    real, fake = (f"{round(value, 2) + 0.0:.2f}" for value in correlations)
    sentence = f"their rank correlation is {fake} in generated rows and {real} in real ones"
    return Difference(sentence, evidence, chi_square_tail(evidence, 1), is_specific=True)


def _of_order(first: Column, second: Column, sides: Sides) -> Difference | None:
    """For columns of one kind whose real ranges overlap, such as a start and an end."""
    ours, theirs = (column.values[: column.num_real] for column in (first, second))
    if (first.kind != second.kind and not (first.is_date and second.is_date)) or not (
        both := ~np.isnan(ours + theirs)
    ).any():
        return None
    low, high = sorted((first, second), key=lambda column: column.values[: column.num_real][both].mean())
    ours, theirs = (column.values[: column.num_real][both] for column in (low, high))
    if (ours > theirs).mean() > _EXCEPTIONS or (ours > np.median(theirs)).mean() < 0.05:
        return None
    counts = [int(side.sum()) for side in np.split(low.values > high.values, [first.num_real])]
    sentence = f"{high.name} is {'before' if first.is_date else 'below'} {low.name} in {sides.shares(counts, 'row')}"
    return Difference(sentence, float(sides.evidence(counts)), sides.p_value(counts), is_specific=True)
