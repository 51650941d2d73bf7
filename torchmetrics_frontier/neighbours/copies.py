"""From the rows on all ranks to the copy rate.

A model that has not memorized cannot tell training rows from held-out ones. Any surplus of the former is copies.
"""

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier.data.hashing import Keys, find
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import SampleSets, notes_on_repeats, prepare
from torchmetrics_frontier.estimation.permutation import NUM_PERMUTATIONS
from torchmetrics_frontier.neighbours.report import CopyReport, Pair
from torchmetrics_frontier.neighbours.search import Pool, Search
from torchmetrics_frontier.quantizers.sampling import Sample, select
from torchmetrics_frontier.two_sample.evaluation import MIN_ROWS
from torchmetrics_frontier.two_sample.pipeline import require_scorable
from torchmetrics_frontier.two_sample.report import Example

NUM_NEIGHBOURS = 8
#: Two real rows are one, up to an extractor's rounding, if they are this near compared with their neighbours.
ROUNDING = 1e-3
#: At most so many distinct fakes are searched for, and any that make up more than one in so many.
_MAX_FAKES, _FREQUENT = 50_000, 1000
#: So many held-out rows show how close a new sample comes to a real one without being a copy.
_NUM_PROBES = 1024
#: A fake is suspect if it is closer than all but this share of those, by either measure, and no further than this.
_BY_CHANCE, _FURTHEST = 0.005, 0.5
_NUM_PAIRS = 8


class Closeness(NamedTuple):
    """For each query. Both measures are 0 for an exact copy.

    Attributes:
        nearest: The pool's index of its nearest row.
        distance: To that row.
        ratio: Of that distance to the mean distance of the next rows.
        drift: How far the query lies from that row towards the next ones, or away from them: 1 is halfway. Noise
            in other directions leaves it near 0, so it finds copies that the `ratio` misses.
        has_twin: Whether that row is in the other set too, up to rounding.
    """

    nearest: Integers
    distance: Floats
    ratio: Floats
    drift: Floats
    has_twin: NDArray[np.bool_]


def _squared_distances(offsets: Tensor) -> Tensor:
    """Side by side: from the query in ascending order, from the nearest row to the others, and that order."""
    squares, order = offsets.square().sum(2).sort(dim=1, stable=True)
    offsets = offsets.take_along_dim(order[:, :, None], 1)
    return torch.cat([squares, (offsets[:, 1:] - offsets[:, :1]).square().sum(2), order], 1)


def closeness(queries: Tensor, places: Integers, search: Search, pool: Pool) -> Closeness:
    """From the pool's indices of the queries' neighbours. Every rank must call it."""
    parts = []
    for part, neighbours in search.rows_at(places):
        # Again and in float64, since the search's products cancel for rows that are very near.
        offsets = neighbours.double() - queries[part, None].double()
        parts.append(_squared_distances(offsets).cpu().numpy())
    count = places.shape[1]
    squares, between, order = np.split(np.concatenate(parts), [count, 2 * count - 1], 1)
    places, spacing = np.take_along_axis(places, order.astype(np.int64), 1), between.mean(1)
    is_of_other_set = pool.is_train_only[places[:, 1:]] != pool.is_train_only[places[:, :1]]
    return Closeness(
        nearest=places[:, 0],
        distance=np.sqrt(squares[:, 0]),
        ratio=np.sqrt(squares[:, 0]) / np.sqrt(squares[:, 1:]).mean(1),
        drift=np.abs(1 - (squares[:, 1:].mean(1) - squares[:, 0]) / spacing),
        has_twin=(is_of_other_set & (between < ROUNDING**2 * spacing[:, None])).any(1),
    )


class Surplus(NamedTuple):
    value: float
    stderr: float
    p_value: float


def surplus(suspects: Floats, is_train_only: NDArray[np.bool_], chances: Floats, total: float, seed: int) -> Surplus:
    """From each real row's number of `suspects` among `total` fakes, and its chance to be in the training set alone."""
    is_telling = (suspects > 0) & (chances > 0)
    suspects, is_train_only, chances = suspects[is_telling], is_train_only[is_telling], chances[is_telling]
    # A row counts for its suspects if it is a training row, and else against them, so that chance cancels.
    weights = suspects / (1 - chances)
    observed = weights @ is_train_only
    share = float(np.clip((observed - weights @ chances) / total, 0, 1))
    # Chance matches show among the held-out rows, free of any copies.
    of_chance = (weights**2 * chances)[~is_train_only].sum()
    stderr = math.sqrt(of_chance / total**2 + share * (1 - share) / total)

    kinds, sizes = np.unique(np.stack([weights, chances]), return_counts=True, axis=1)
    dealt = np.random.default_rng(seed).binomial(sizes, kinds[1], (NUM_PERMUTATIONS, len(sizes))) @ kinds[0]
    return Surplus(share, stderr, float(1 + (dealt >= observed * (1 - 1e-9)).sum()) / (1 + NUM_PERMUTATIONS))


@dataclass(frozen=True)
class Copies:
    notes: list[str]
    report: CopyReport = field(default_factory=CopyReport)


def find_copies(rows: Mapping[str, Rows], seed: int, world: World) -> Copies:
    """For the "train", "real" and "fake" rows of all ranks. Every rank must call it."""
    sets = prepare(rows, world)
    if sets["train"].layout.is_labels:
        raise ValueError("Integers of shape (n,) are category labels, which cannot be told from copies. Pass rows.")
    sizes = CopyReport(num_train=sets["train"].size, num_real=sets["real"].size, num_fake=sets["fake"].size)
    notes = notes_on_repeats(sets)
    try:
        require_scorable(sets)
        return Copies(notes, _measure(sets, sizes, seed, world))
    except UnscorableError as error:
        return Copies([str(error), *notes], sizes)


def _measure(sets: SampleSets, sizes: CopyReport, seed: int, world: World) -> CopyReport:
    pool = Pool.of(sets, world)
    if len(pool.keys) <= NUM_NEIGHBOURS + 1:
        raise UnscorableError(f"the training and held-out sets have only {len(pool.keys)} distinct rows")
    search, chances = Search.of(pool, sets, world), pool.chances()

    def closeness_of(sample: Sample, is_in_pool: bool) -> Closeness:
        queries = sample.on_one_rank(lambda rows: rows)
        places, own = search.nearest(queries, NUM_NEIGHBOURS + is_in_pool), find(pool.keys, sample.keys)
        is_own = places == own[:, None]
        if is_in_pool:  # each is its own nearest row, up to rounding
            places = np.take_along_axis(places, np.argsort(is_own, 1, kind="stable")[:, :-1], 1)
        else:  # no rounding may hide an exact copy
            places[:, -1] = np.where((own < len(pool.keys)) & ~is_own.any(1), own, places[:, -1])
        return closeness(queries, places, search, pool)

    held_out = select({"real": sets["real"]}, _NUM_PROBES, 1, seed, world)
    probes = closeness_of(held_out, is_in_pool=True)
    num_exact, num_rounded = _count_shared(held_out.keys, probes, pool)
    num_shared = num_exact + num_rounded
    if sizes.num_real - num_shared < MIN_ROWS and not chances[pool.is_shared].any():
        raise UnscorableError(f"{num_shared} of the {sizes.num_real} held-out rows are training rows too")
    # Rounded twins are no held-out rows, so fewer of those stand against each training row.
    chances = chances / (chances + (1 - chances) * (1 - num_rounded / (1 + sizes.num_real - num_exact)))

    sample = select({"fake": sets["fake"]}, _MAX_FAKES, _FREQUENT // 4, seed, world)
    fakes, weights = closeness_of(sample, is_in_pool=False), sample.set_weights[0]
    is_suspect = _is_suspect(fakes, probes) & ~fakes.has_twin
    suspects = np.bincount(fakes.nearest, weights * is_suspect, len(pool.keys)).astype(np.float64)
    found = surplus(suspects, pool.is_train_only, chances, weights.sum(), seed)
    pairs = _closest_pairs(fakes, sample.keys, pool, sets, world)
    return replace(sizes, **found._asdict(), num_shared=num_shared, closest_pairs=pairs)


def _count_shared(probed_keys: Keys, probes: Closeness, pool: Pool) -> tuple[int, int]:
    """The held-out rows that are training rows exactly, and an estimate of those that are up to rounding."""
    num_exact, is_other = int(pool.counts[1, pool.is_shared].sum()), ~pool.is_shared[find(pool.keys, probed_keys)]
    is_twin = is_other & (probes.ratio < ROUNDING) & pool.is_train_only[probes.nearest]
    return num_exact, round(int(pool.counts[1].sum() - num_exact) * int(is_twin.sum()) / max(1, int(is_other.sum())))


def _is_suspect(fakes: Closeness, probes: Closeness) -> NDArray[np.bool_]:
    def limit(of_probes: Floats) -> float:
        distinct = np.append(of_probes[probes.ratio >= ROUNDING], _FURTHEST)
        return float(np.quantile(distinct, _BY_CHANCE).clip(ROUNDING, _FURTHEST))

    return np.asarray((fakes.ratio <= limit(probes.ratio)) | (fakes.drift <= limit(probes.drift)))


def _closest_pairs(fakes: Closeness, keys: Keys, pool: Pool, sets: SampleSets, world: World) -> tuple[Pair, ...]:
    candidates, shard = np.flatnonzero(pool.is_train_only[fakes.nearest] & ~fakes.has_twin), sets["fake"].shard
    chosen = candidates[np.argsort(fakes.ratio[candidates], kind="stable")[:_NUM_PAIRS]].tolist()

    def own_examples() -> dict[int, Example]:
        places = dict(zip(chosen, find(shard.distinct, keys[chosen]), strict=True))
        return {
            i: Example(world.rank, int(shard.positions[at])) for i, at in places.items() if at < len(shard.distinct)
        }

    examples = ChainMap(*world.gather(own_examples))
    train = pool.train_positions[fakes.nearest]
    return tuple(Pair(examples[i], int(train[i]), float(fakes.distance[i]), float(fakes.ratio[i])) for i in chosen)
