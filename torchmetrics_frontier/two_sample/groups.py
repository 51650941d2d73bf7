"""Finds the rows that belong together. Ids, repeats and nearness each link rows, and linked rows are one group.

Independent rows cost a look at a bounded sample. Only if there is something to link do all keys travel to one rank.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.conditions import samples_of
from torchmetrics_frontier.data.groups import FEW_COMPANIONS, Groups
from torchmetrics_frontier.data.hashing import Keys, occurrences, scramble
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.data.sample_sets import SIDES, SampleSets
from torchmetrics_frontier.quantizers.sampling import select
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS
from torchmetrics_frontier.two_sample.nearness import Finding, Space
from torchmetrics_frontier.two_sample.repeats import MANY, are_independent, are_surplus, is_too_large, repeat_by_chance

Mask = NDArray[np.bool_]
#: So many distinct rows are looked at, and all that make up more than a quarter of one in so many.
_SAMPLED_ROWS = 2048
#: The search for near rows takes time in the square of their number: about a minute for so many on two cores.
_MOST_SEARCHED = 200_000

_DEPENDENT = (
    "Many rows lie in clumps, as the frames of a clip, overlapping windows or the answers to one prompt do, so even a "
    "perfect model would score above 0. If they belong together, pass their ids as `group=`. If they are independent "
    "draws, give each an id of its own."
)


class _Fed(NamedTuple):
    """Rows that count. `contents` are the keys of their samples alone, and `ids` are 0 where there are none."""

    sides: Integers
    keys: Keys
    contents: Keys
    ids: Keys


class _Signs(NamedTuple):
    """What a bounded look at the rows shows. If near rows are to be linked, it has this rank's `points`."""

    has_repeats: bool = False
    is_discrete: bool = True
    finding: Finding = Finding()
    space: Space | None = None
    points: dict[str, Tensor] | None = None


class _Solution(NamedTuple):
    """`names` and `is_surplus` are those of all ranks' rows."""

    groups: Groups
    names: Keys
    is_surplus: Mask
    is_dependent: bool = False


def find_groups(sets: SampleSets, is_discrete: bool, world: World) -> tuple[Groups, list[str]]:
    """With any warning. The user may have said that the data `is_discrete`. Every rank must call it."""
    has_ids, are_labels = np.array([sets[side].has_ids for side in SIDES]), sets["real"].layout.is_labels
    bare = world.run(lambda: _without_conditions(sets))
    signs = _Signs() if are_labels else _look(bare, has_ids, is_discrete, world)
    names = {side: rows.shard.keys.copy() for side, rows in sets.items()}
    is_surplus = {side: np.zeros(len(keys), np.bool_) for side, keys in names.items()}
    if not (has_ids.any() or signs.has_repeats or signs.finding.reach):
        return Groups(names, is_surplus), [_DEPENDENT] * signs.finding.is_dependent

    def own_rows() -> tuple[_Fed, list[Tensor]]:
        parts, points = [], []
        for index, side in enumerate(SIDES):
            shard, given = sets[side].shard, sets[side].shard.rows.groups
            ids = given.as_tensor().cpu().numpy().view(np.uint64) if given else np.zeros_like(shard.keys)
            columns = np.full(len(ids), index), shard.keys, bare[side].shard.keys, ids
            parts.append([column[shard.is_counted] for column in columns])
            if signs.points and side in signs.points:
                points.append(signs.points[side][torch.from_numpy(shard.is_counted).to(world.device)])
        return _Fed(*map(np.concatenate, zip(*parts, strict=True))), points

    def solve(by_rank: list[tuple[_Fed, list[Tensor]]]) -> _Solution:
        rows = _Fed(*map(np.concatenate, zip(*(own for own, _ in by_rank), strict=True)))
        _, firsts, contents = np.unique(rows.contents, return_index=True, return_inverse=True)
        links, nearness = np.empty((2, 0), np.int64), np.empty(0)
        if signs.space:
            points = torch.cat([part for _, parts in by_rank for part in parts])
            links, nearness = signs.space.links(points[torch.from_numpy(firsts).to(world.device)], signs.finding.reach)
        copies = _components(len(firsts), links[:, nearness < signs.finding.copy_reach])
        clumps, is_dependent = _clumps(copies[links], copies[contents], rows.sides, signs.finding.most_fakes)
        solution = _link(rows, copies[contents], clumps, has_ids, signs.is_discrete, are_labels)
        return solution._replace(is_dependent=bool(is_dependent and not has_ids[0]))

    solution = world.reduce(own_rows, solve)
    start = sum(own.size for rows in sets.values() for rank, own in rows.summaries.items() if rank < world.rank)
    for side, rows in sets.items():
        part = slice(start, start := start + int(rows.shard.counts.sum()))
        names[side][rows.shard.is_counted] = solution.names[part]
        is_surplus[side][rows.shard.is_counted] = solution.is_surplus[part]
    groups = replace(solution.groups, names=names, is_surplus=is_surplus)
    return groups, [_DEPENDENT] * (signs.finding.is_dependent or solution.is_dependent)


def _look(sets: SampleSets, has_ids: Mask, is_discrete: bool, world: World) -> _Signs:
    """Rows that are discrete, or all have ids, are not searched for near ones."""
    sample, real = select(sets, _SAMPLED_ROWS, _SAMPLED_ROWS, 0, world), sets["real"]
    has_repeats = bool(sample.counts.sum(0).max() > 1)
    if has_repeats and not is_discrete:
        is_discrete = sample.on_one_rank(
            lambda rows: repeat_by_chance(rows.cpu().numpy(), sample.counts[0], real.size, real.num_distinct)
        )
    if is_discrete or has_ids.all() or len(sample.keys) < 2 * MIN_ROWS:
        return _Signs(has_repeats, is_discrete)

    space = sample.on_one_rank(lambda rows: Space.fit(rows, sample))
    shards = {side: rows.shard for side, rows in sets.items() if rows.shard.counts.any()}
    points = world.run(lambda: {side: space(shard.rows) for side, shard in shards.items()})
    by_rank = world.gather(lambda: {side: space.nearest(points[side], shard) for side, shard in shards.items()})
    sizes = np.array([sets[side].num_distinct for side in SIDES])
    finding = space.judge([[own[side] for own in by_rank if side in own] for side in SIDES], sizes, has_ids)
    if finding.reach and sizes.sum() > _MOST_SEARCHED:
        finding = Finding(is_dependent=True)
    return _Signs(has_repeats, False, finding, space, points) if finding.reach else _Signs(has_repeats, False, finding)


def _without_conditions(sets: SampleSets) -> SampleSets:
    if not sets["real"].layout.condition:
        return sets
    return {side: replace(rows, shard=rows.shard.of_other(samples_of(rows.shard.rows))) for side, rows in sets.items()}


def _clumps(links: Integers, copies: Integers, sides: Integers, most_fakes: float) -> tuple[Integers, bool]:
    """Each row's clump or −1, given the `links` between classes of `copies`, and whether many were too large to use."""
    clumps = _components(int(copies.max()) + 1, links)
    real, fake = (np.bincount(clumps[np.unique(copies[sides == side])], minlength=clumps.max() + 1) for side in (0, 1))
    is_mode = are_independent(real, fake) | (fake > most_fakes) | is_too_large(real) | is_too_large(fake) & (real == 0)
    is_used = ~is_mode & (real + fake > 1)
    is_dependent = bool(real[is_too_large(real) & (fake == 0)].sum() > real.sum() / 2)
    return np.where(is_used[clumps], clumps, -1)[copies], is_dependent


def _link(
    rows: _Fed, copies: Integers, clumps: Integers, has_ids: Mask, is_discrete: bool, are_labels: bool
) -> _Solution:
    """Joins the rows that share an id, a class of `copies` or one of the `clumps`."""
    draws, firsts, inverse = _draws(rows, has_ids)
    sides, keys, ids = rows.sides[firsts], rows.keys[firsts], rows.ids[firsts]
    copies, clumps = copies[firsts], clumps[firsts]
    real, fake = (np.bincount(copies[sides == side], minlength=copies.max() + 1) for side in (0, 1))
    is_independent = are_independent(real, fake) | is_discrete
    is_surplus = are_surplus(copies, keys, sides, is_independent) & (not are_labels)

    is_tied = ~(is_independent[copies] | is_surplus)
    by_id = np.where(has_ids[sides], np.unique(ids, return_inverse=True)[1], -1)
    by_content = [np.where(is_tied, copies, -1), np.where(is_tied, clumps, -1)]
    labels = _components(len(draws), np.hstack([_chain(by_id), *map(_chain, by_content)]))
    for side, name in enumerate(SIDES):
        if has_ids[side] and (count := len(np.unique(labels[sides == side]))) < MIN_ROWS:
            raise UnscorableError(f"each side needs at least {MIN_ROWS} groups, and the {name} rows form only {count}")

    # Names must agree between models that share the real rows, so a group is named after the least id or real key.
    candidates = np.where(by_id >= 0, scramble(ids), np.where(is_tied | ((real + fake)[copies] == 1), keys, draws))
    order = np.lexsort((candidates, sides, by_id < 0, labels))
    names = candidates[order[np.searchsorted(labels[order], labels)]]

    collapsed, originals, has_original = _collapse(copies, keys, names, sides == 1, is_surplus)
    groups = replace(
        _sizes_of(labels[inverse], rows),
        num_surplus=int(is_surplus[inverse].sum()),
        frequent=np.setdiff1d(keys[(is_independent & (real + fake >= MANY))[copies]], collapsed),
        collapsed=collapsed,
        originals=originals,
        has_original=has_original,
    )
    return _Solution(groups, names[inverse], is_surplus[inverse])


def _draws(rows: _Fed, has_ids: Mask) -> tuple[Keys, Integers, Integers]:
    """A draw is a row, or all of its copies that have one id. It gives their keys, a row of each, and each row's.

    The order of the keys does not depend on the one fed.
    """
    sides = rows.sides.astype(np.uint64)
    tags = np.where(has_ids[rows.sides], rows.ids, occurrences(rows.keys ^ sides).astype(np.uint64))
    return np.unique(scramble(rows.keys + scramble(2 * tags + sides)), return_index=True, return_inverse=True)


def _collapse(copies: Integers, keys: Keys, names: Keys, is_fake: Mask, is_surplus: Mask) -> tuple[Keys, Keys, Mask]:
    """The fields of `Groups` that describe it. A class whose copies are all surplus is named after any of them."""
    has_original, originals = np.bincount(copies, is_fake & ~is_surplus) > 0, np.zeros(copies.max() + 1, np.uint64)
    is_original = is_fake & ~(is_surplus & has_original[copies])
    np.maximum.at(originals, copies[is_original], names[is_original])
    is_collapsed = (np.bincount(copies, is_surplus) > 0)[copies]
    collapsed, places = np.unique(keys[is_collapsed], return_index=True)
    classes = copies[is_collapsed][places]
    return collapsed, originals[classes], has_original[classes]


def _sizes_of(labels: Integers, rows: _Fed) -> Groups:
    sizes = [np.bincount(labels[rows.sides == side]) for side in (0, 1)]
    distinct = np.bincount(labels[np.unique(rows.keys + scramble(labels.astype(np.uint64)), return_index=True)[1]])
    return Groups(
        rows_per_group=max(float(np.square(part).sum() / part.sum()) for part in sizes),
        effective_number=min(float(part.sum() ** 2 / np.square(part).sum()) for part in sizes),
        are_plural=bool(labels.max() + 1 < len(labels)),
        are_varied=bool(np.square(distinct).sum() > (1 + FEW_COMPANIONS) * distinct.sum()),
    )


def _chain(labels: Integers) -> Integers:
    """Links that join the entries with equal labels, other than −1."""
    order = np.argsort(labels)
    is_link = (labels[order][1:] == labels[order][:-1]) & (labels[order][1:] >= 0)
    return np.stack([order[:-1], order[1:]])[:, is_link]


def _components(count: int, links: Integers) -> Integers:
    graph = coo_array((np.ones(links.shape[1], np.bool_), tuple(links)), (count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)
