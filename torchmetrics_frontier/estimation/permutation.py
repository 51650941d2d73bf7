"""The permutation test of P = Q on cells that were drawn without regard to the sides.

Given the pooled counts, every way to deal the rows to the sides is equally likely, so the real side's counts are
multivariate hypergeometric. The statistic is the plug-in frontier integral.

Rows in groups cannot be dealt one by one. Each independent unit's share of the difference then gets a random sign.
"""

from collections.abc import Iterator

import numpy as np

from torchmetrics_frontier.estimation.cells import shared_by_the_rare
from torchmetrics_frontier.estimation.estimators import Counts, Floats
from torchmetrics_frontier.estimation.integral import integral_terms

NUM_PERMUTATIONS = 1000
#: The time grows with the cells, so beyond this many the rare ones are joined.
_MAX_CELLS = 1024
_TIE = 1e-12
_CHUNK = 20


def p_value(counts: Counts, seed: int) -> float:
    """The chance of a difference at least this large if P = Q, from 1,000 permutations."""
    counts = _at_most_max_cells(counts)
    if counts.by_unit is not None:
        return _by_flips(counts.by_unit, seed)
    observed = _statistic(counts, counts.real)
    shuffled = np.concatenate(list(_shuffled(counts, NUM_PERMUTATIONS, seed)))
    return float((1 + (shuffled >= observed - _TIE).sum()) / (1 + len(shuffled)))


def flips(num_units: int, seed: int) -> Floats:
    """A sign for each unit: as observed in the first column, and at random in the others."""
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (num_units, NUM_PERMUTATIONS))
    return np.column_stack([np.ones(num_units), signs])


def _by_flips(table: Floats, seed: int) -> float:
    real, fake = table / table.sum((1, 2), keepdims=True)
    # Each unit counts once in a cell's size, or a cell with one large group would drown the others or be drowned.
    sizes = (table / table.sum(2, keepdims=True).clip(min=1) * (table > 0).sum(2, keepdims=True)).sum((0, 1))
    parts = real - fake - (real - fake).sum(1, keepdims=True) * (table.sum((0, 1)) / table.sum())
    squares = np.square((parts / np.sqrt(1 + sizes)).T @ flips(len(parts), seed)).sum(0)
    return float((squares >= squares[0] * (1 - 1e-9)).mean())


def too_alike(counts: Counts, seed: int) -> bool:
    """Whether the test's lower tail is under 1e-4: no one of 10,000 permutations is as alike as the sides are."""
    counts = _at_most_max_cells(counts)
    observed = _statistic(counts, counts.real)
    seen: list[float] = []
    for chunk in _shuffled(counts, 10_000, seed):
        if (chunk <= observed + _TIE).any():
            return False
        seen.extend(chunk)
        # The lower tail is lighter than a normal one, so this far out the other permutations would change nothing.
        if len(seen) == 200 and observed < np.mean(seen) - 7 * np.std(seen):
            break
    return True


def _at_most_max_cells(counts: Counts) -> Counts:
    index = shared_by_the_rare(counts.real + counts.fake, _MAX_CELLS)
    return counts.merged(index)


def _shuffled(counts: Counts, number: int, seed: int) -> Iterator[Floats]:
    rng = np.random.default_rng(seed)
    pooled = (counts.real + counts.fake).astype(np.int64)
    for _ in range(number // _CHUNK):
        real = rng.multivariate_hypergeometric(pooled, int(counts.real.sum()), _CHUNK)
        yield _statistic(counts, real.astype(np.float64))


def _statistic(counts: Counts, real: Floats) -> Floats:
    fake = counts.real + counts.fake - real
    return np.asarray(integral_terms(real / counts.real.sum(), fake / counts.fake.sum()).sum(-1))
