"""The plainest way to say how one column of numbers differs: its range, precision, frequent values or spread."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.data.tables import DAY, Kind
from torchmetrics_frontier.explaining.findings import Sides, percent

#: Intervals run between so many quantiles, and so many of the most frequent values are tried.
_NUM_EDGES, _NUM_VALUES = 20, 10
#: A fault of range or precision tells an author more than the uneven spread that comes with it, and one threshold is
#: plainer than two. So their evidence counts so many times, in choosing what to say.
_SPECIFIC, _ONE_SIDED = 1.5, 1.25
#: Of two grids that show about as much, the coarser is the plainer. Each step counts so many times less.
_FINER = 0.97
_GRIDS = {
    **{float(step): f"is a multiple of {step:,}" for step in (1000, 100, 10, 5)},
    1.0: "is a whole number",
    **{10.0**-d: f"has at most {d} decimal{'s' * (d > 1)}" for d in (1, 2, 3, 4)},
}


class Trait(NamedTuple):
    """So many samples of each side have it. One that `is_specific` is no mere change of shares."""

    counts: tuple[int, int]
    say: Callable[[], str]
    preference: float = 1.0
    is_specific: bool = False


def spelled(value: float, kind: Kind) -> str:
    if kind in ("date", "time"):
        day, clock = str(np.datetime64(round(1000 * value), "ms")).split("T")
        return f"{day} {clock.removesuffix('.000')}".removesuffix(" 00:00:00")
    if kind == "duration":
        return "-" * bool(value < 0) + str(timedelta(seconds=abs(value))).removesuffix(", 0:00:00")
    return f"{value:,.11g}" if abs(value) >= 1e6 else f"{value:,.7g}" if abs(value) >= 1e4 else f"{value:.7g}"


def traits_of(real: Floats, fake: Floats, kind: Kind, noun: str) -> Iterator[Trait]:
    """From the sorted values of both sides, without gaps."""
    sides, name, is_date = Sides(len(real), len(fake)), partial(spelled, kind=kind), kind in ("date", "time")

    def within(low: float, high: float) -> tuple[int, int]:
        counts = [int(np.searchsorted(side, high, "right") - np.searchsorted(side, low)) for side in (real, fake)]
        return counts[0], counts[1]

    def stated(what: str, counts: tuple[int, int], preference: float = 1.0, is_specific: bool = False) -> Trait:
        return Trait(counts, lambda: f"{what} in {sides.shares(counts, noun)}", preference, is_specific)

    def never(verb: str, edge: float, counts: tuple[int, int]) -> Trait:
        share = percent(counts[0] / len(real))
        return Trait(
            counts, lambda: f"the model never {verb} {name(edge)}, but {share} of real {noun}s do", _SPECIFIC, True
        )

    yield stated("is infinite", (int(np.isinf(real).sum()), int(np.isinf(fake).sum())), _SPECIFIC**2, True)
    above, below = ("after", "before") if is_date else ("above", "below")
    yield never("goes past" if is_date else "exceeds", fake[-1], within(np.nextafter(fake[-1], np.inf), np.inf))
    yield never(f"goes {below}", fake[0], within(-np.inf, np.nextafter(fake[0], -np.inf)))
    yield stated(f"is {above} {name(real[-1])}", within(np.nextafter(real[-1], np.inf), np.inf), _SPECIFIC, True)
    yield stated(f"is {below} {name(real[0])}", within(-np.inf, np.nextafter(real[0], -np.inf)), _SPECIFIC, True)

    pooled = np.sort(np.concatenate([real, fake]), kind="stable")  # which only merges the two
    distinct, counts = np.unique(pooled, return_counts=True)
    for value in distinct[np.argsort(-counts, kind="stable")[:_NUM_VALUES]]:
        is_all = any(side[0] == value == side[-1] for side in (real, fake))
        yield stated(f"is exactly {name(value)}", within(value, value), _SPECIFIC**2 if is_all else _ONE_SIDED, is_all)
    # A frequent value lies on many grids, so a grid is plain only if nearly all of one side keeps to it.
    for step, (what, keeps_to) in enumerate(() if kind == "duration" else _grids(is_date)):
        on_grid = int(keeps_to(real).sum()), int(keeps_to(fake).sum())
        is_plain = max(on_grid[0] / len(real), on_grid[1] / len(fake)) > 0.99
        yield stated(what, on_grid, (_SPECIFIC if is_plain else 1.0) * _FINER**step, is_plain)

    edges = np.unique(pooled[len(pooled) * np.arange(1, _NUM_EDGES) // _NUM_EDGES])
    for place, low in enumerate(edges):
        yield stated(f"is {name(low)} or {'later' if is_date else 'more'}", within(low, np.inf), _ONE_SIDED)
        for high in edges[place + 1 :]:
            yield stated(f"is between {name(low)} and {name(high)}", within(low, high))


def _grids(is_date: bool) -> list[tuple[str, Callable[[Floats], Any]]]:
    if not is_date:
        return [(what, partial(_is_multiple, step=step)) for step, what in _GRIDS.items()]
    return [
        ("has no time of day", lambda seconds: seconds % DAY == 0),
        ("is on a weekday", lambda seconds: (seconds // DAY + 3) % 7 < 5),
        (
            "is the first of a month",
            lambda s: s // DAY == s.astype("M8[s]").astype("M8[M]").astype("M8[D]").astype(int),
        ),
    ]


def _is_multiple(values: Floats, step: float) -> Any:
    finite = np.where(np.isfinite(values), values, 0) / step
    return np.abs(finite - finite.round()) <= 1e-6 * (finite.round() != 0)


def alike_in_precision(real: Floats, fake: Floats) -> tuple[Floats, Floats]:
    """Rounding is no finding. If one side has been float32, both get the shortest decimals that this stands for."""
    with np.errstate(over="ignore"):
        narrow = [side.astype(np.float32) for side in (real, fake)]
    is_rounded = [
        np.array_equal(own, side, equal_nan=True) and (np.nan_to_num(side, posinf=0, neginf=0) * 256 % 1).any()
        for own, side in zip(narrow, (real, fake), strict=True)
    ]
    if any(is_rounded):
        real, fake = (side.astype(str).astype(np.float64) for side in narrow)
    return real, fake


def best_of(traits: list[Trait], sides: Sides) -> tuple[Trait, float, float]:
    """The trait to speak of, the most evidence of any, and the p-value of that for the number tried."""
    evidence = sides.evidence(np.array([trait.counts for trait in traits]).T)
    strongest, chosen = evidence.argmax(), (evidence * [trait.preference for trait in traits]).argmax()
    p_value = len(traits) * sides.p_value(traits[strongest].counts)
    return traits[chosen], float(evidence[strongest]), p_value
