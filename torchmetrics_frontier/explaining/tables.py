"""Findings for tables: each column's gaps and values, and pairs of columns. One cause gives one finding."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from torchmetrics_frontier.data.hashing import scramble
from torchmetrics_frontier.data.tables import TIME_OF_DAY, Kind, Schema
from torchmetrics_frontier.explaining import pairs, values
from torchmetrics_frontier.explaining.findings import (
    ECHO,
    LEVEL,
    Finding,
    Sides,
    chi_square_tail,
    is_explained,
    percent,
    repeats,
    weight_of,
)
from torchmetrics_frontier.explaining.pairs import Column, Difference
from torchmetrics_frontier.explaining.values import Trait

#: A category is tried on its own, and is part of the test of all, if both sides together have it so often.
_OFTEN = 10
#: That a category is absent from a side says more than any share, so its evidence counts so many times.
_ABSENT = 1.5
#: Equal rows are copies if chance would give under this share of the rows an equal.
_FEW_BY_CHANCE = 0.01
_MOST_LISTED = 3
Subject = tuple[str, ...]


def explain_tables(real: Any, fake: Any, schema: Schema) -> list[Finding]:
    ours, theirs = schema.read(real, "the real table"), schema.read(fake, "the generated table")
    columns = {name: _joined(name, ours[name], theirs[name], schema.kind_of(name)) for name in ours}
    keys, by_chance = _keys(columns, len(real))
    # In a table of few values, equal rows are independent draws.
    copies_tell = by_chance * min(len(real), len(fake)) < _FEW_BY_CHANCE
    sides = Sides(len(real), len(fake), min(weight_of(side, by_chance) for side in keys) if copies_tell else 1.0)
    # Half of the level goes to single columns, and half to pairs.
    of_columns, of_pairs = LEVEL / 2 / (2 * len(columns) + 1), LEVEL / max(2, len(columns) * (len(columns) - 1))

    def finding(subject: Subject, found: Difference, level: float) -> Finding:
        gravity = found.evidence / sides.weight / (2 * (len(real) + len(fake)))
        names = tuple(dict.fromkeys(name.removesuffix(TIME_OF_DAY) for name in subject))
        return Finding(names, f"{' × '.join(subject)}: {found.sentence}", gravity, found.p_value * LEVEL / level)

    gaps = {name: found for name, c in columns.items() if (found := _of_gaps(c, sides)).p_value <= of_columns}
    singles = {name: found for name, c in columns.items() if (found := _of_values(c, sides)).p_value <= of_columns}
    doubles = {
        (first.name, second.name): relation
        for first, second in combinations(columns.values(), 2)
        if (relation := pairs.difference_of(first, second, sides, of_pairs))
    }
    for name in gaps.keys() & singles.keys():  # gaps that were filled with one value
        filled = singles[name]
        if filled.sentence.startswith("is exactly") and 1 / 3 < filled.evidence / gaps[name].evidence < 3:
            gaps[name] = gaps[name]._replace(sentence=f"{gaps[name].sentence}, and {singles.pop(name).sentence}")
    causes = _causes(singles, columns, sides, of_columns)
    relations = dict(_relations(doubles, causes))
    for name, found in list(causes.items()):
        explaining = (pair.evidence for subject, pair in relations.items() if name in subject)
        if not found.is_specific and found.evidence < ECHO * max(explaining, default=0):
            del causes[name]
    findings = [finding((name,), found, of_columns) for name, found in (*gaps.items(), *causes.items())]
    findings += [finding(subject, found, of_pairs) for subject, found in relations.items()]
    among, counts = repeats(*keys)
    if copies_tell and (p_value := among.p_value(counts)) <= of_columns:
        sentence = f"copies of another row make up {among.shares(counts, 'row')}"
        found = Difference(sentence, sides.weight * float(among.evidence(counts)), p_value)
        findings.append(finding(("duplicates",), found, of_columns))
    return findings


def _joined(name: str, real: Any, fake: Any, kind: Kind) -> Column:
    if isinstance(real, np.ndarray):
        both = values.alike_in_precision(real, fake) if kind == "number" else (real, fake)
        return Column(name, np.concatenate(both), len(real), kind=kind)
    labels = sorted({*real.categories, *fake.categories})
    codes = np.concatenate([side.set_categories(labels).codes for side in (real, fake)]).astype(np.int64)
    return Column(name, codes, len(real), labels)


def _keys(columns: Mapping[str, Column], num_real: int) -> tuple[list[Any], float]:
    """By side, a number that is equal for equal rows, and the chance of two equal rows among independent columns."""
    keys, by_chance = np.zeros(1, np.uint64), 1.0
    for column in columns.values():
        _, codes, counts = column.distinct
        keys = scramble(keys + codes.astype(np.uint64))
        by_chance *= float((counts * (counts - 1)).sum() + 1) / len(codes) ** 2
    return np.split(keys, [num_real]), by_chance


def _is_gap(column: Column) -> list[Any]:
    return np.split(np.isnan(column.values) if column.labels is None else column.values < 0, [column.num_real])


def _of_gaps(column: Column, sides: Sides) -> Difference:
    counts = [int(side.sum()) for side in _is_gap(column)]
    sentence = f"is missing in {sides.shares(counts, 'row')}"
    return Difference(sentence, float(sides.evidence(counts)), sides.p_value(counts), is_specific=True)


def _of_values(column: Column, sides: Sides) -> Difference:
    real, fake = (
        side[~gaps] for side, gaps in zip(np.split(column.values, [column.num_real]), _is_gap(column), strict=True)
    )
    if not (len(real) and len(fake)):
        return Difference("", 0.0, 1.0)
    filled = Sides(len(real), len(fake), sides.weight)
    noun = "row" if (len(real), len(fake)) == sides[:2] else "value"
    if column.labels is not None:
        return _of_categories(
            np.stack([np.bincount(s, minlength=len(column.labels)) for s in (real, fake)]), column.labels, filled, noun
        )
    traits = list(values.traits_of(np.sort(real), np.sort(fake), column.kind, noun))
    trait, evidence, p_value = values.best_of(traits, filled)
    return Difference(trait.say(), evidence, p_value, trait.is_specific)


def _of_categories(counts: Any, labels: list[str], sides: Sides, noun: str) -> Difference:
    """The rare categories are tried together."""
    is_frequent = counts.sum(0) >= _OFTEN
    table = np.column_stack([counts[:, is_frequent], counts[:, ~is_frequent].sum(1)])
    names = [*(label for label, keeps in zip(labels, is_frequent, strict=True) if keeps), "a rare value"]

    def trait_of(name: str, own: tuple[int, int]) -> Trait:
        return Trait(own, lambda: f"{name} is in {sides.shares(own, noun)}", 1 if all(own) else _ABSENT, not all(own))

    traits = [trait_of(name, (real, fake)) for name, real, fake in zip(names, *table.tolist(), strict=True)]
    trait, evidence, p_value = values.best_of(traits, sides)
    table = table[:, table.sum(0) >= _OFTEN]
    expected = np.outer(table.sum(1), table.sum(0)) / max(1, table.sum())
    pearson = sides.weight * float(((table - expected) ** 2 / expected.clip(min=1e-12)).sum())
    # Pearson's tail holds only where each side expects a few rows.
    of_all = chi_square_tail(pearson, table.shape[1] - 1) if (sides.weight * expected >= 5).all() else 1.0
    apart = _evidence_of_other_values(counts[:, ~is_frequent], sides)
    are_apart = apart > max(evidence, pearson - table.shape[1])
    evidence, p_value = (
        max(evidence, apart, pearson - table.shape[1]),
        3 * min(p_value, of_all, chi_square_tail(apart, 1)),
    )

    for side, verb, whose in ((1, "never makes", "real"), (0, "invents", "generated")):
        absent, others = np.flatnonzero((counts[side] == 0) & (counts[1 - side] > 0)), counts[1 - side]
        # Rare values are absent by chance too, and as much so from the other side.
        mass, by_chance = others[absent].sum() / others.sum(), counts[side][others == 0].sum() / counts[side].sum()
        gap = abs(trait.counts[0] / sides.real - trait.counts[1] / sides.fake)
        # Several absent categories are the finding if they are more than its own, or than one that is merely uneven.
        is_more = mass > (1.25 if trait.is_specific and trait is not traits[-1] else 0.5) * gap
        if len(absent) > 1 and (are_apart or (is_more and (mass > 3 * by_chance or not trait.counts[side]))):
            listed = _listed([labels[i] for i in absent[np.argsort(-others[absent], kind="stable")]])
            return Difference(
                f"the model {verb} {listed}, which are in {percent(mass)} of {whose} {noun}s", evidence, p_value, True
            )
    return Difference(trait.say(), evidence, p_value, trait.is_specific)


def _evidence_of_other_values(counts: Any, sides: Sides) -> float:
    """That rare values keep to one side more often than if their rows were dealt at random. Copies do so anyway."""
    sizes, share = counts.sum(0), sides.real / (sides.real + sides.fake)
    chances = share**sizes + (1 - share) ** sizes
    excess, variance = ((counts.min(0) == 0) - chances).sum(), (chances * (1 - chances)).sum()
    # A few values must not do, since their count is far from normal.
    return float(max(0, excess) ** 2 / (variance + _OFTEN)) if sides.weight == 1 else 0.0


def _causes(
    singles: Mapping[str, Difference], columns: Mapping[str, Column], sides: Sides, level: float
) -> dict[str, Difference]:
    """Without those that a graver one explains, as fewer husbands follow from fewer men."""

    def follows(name: str, cause: str) -> bool:
        counts, found = pairs.counts_of(columns[cause], columns[name]), singles[name]
        alone, left = (pairs.beyond(table, sides.weight) for table in (counts.sum(1, keepdims=True), counts))
        # Levels may be too coarse to show the fault. And a cause that splits the sides leaves nothing of any other.
        can_tell = alone > ECHO * found.evidence and counts.sum(2).min(0).sum() > ECHO * min(sides[:2])
        return bool(can_tell) and is_explained(alone, left, found.p_value, level)

    causes: dict[str, Difference] = {}
    for name, found in sorted(singles.items(), key=lambda pair: (not pair[1].is_specific, -pair[1].evidence)):
        if not any(follows(name, cause) for cause in causes):
            causes[name] = found
    return causes


def _relations(
    doubles: Mapping[tuple[str, str], Difference], causes: Mapping[str, Difference]
) -> Iterator[tuple[Subject, Difference]]:
    """One for each column that goes wrongly with others. A column's own fault shows faintly in its pairs too."""
    own = {name: found.evidence for name, found in causes.items()}
    left = {
        pair: found for pair, found in doubles.items() if found.evidence > ECHO * max(own.get(name, 0) for name in pair)
    }
    while left:
        pair = max(left, key=lambda pair: left[pair].evidence)
        found = left.pop(pair)
        degrees = Counter(name for other in left for name in other)
        hub = max(pair, key=degrees.__getitem__)
        others = sorted((other for other in left if hub in other), key=lambda other: -left[other].evidence)
        partners = [next(name for name in other if name != hub) for other in others]
        left = {other: found for other, found in left.items() if other not in others}
        also = f". {hub} also goes wrongly with {_listed(partners)}" if partners else ""
        yield pair, found._replace(sentence=found.sentence + also)


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= _MOST_LISTED + 1 else [*names[:_MOST_LISTED], f"{len(names) - _MOST_LISTED} others"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else shown[0]
