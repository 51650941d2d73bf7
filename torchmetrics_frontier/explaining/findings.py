"""What a finding is, and the test of a trait that some samples on each side have."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, chdtrc, logsumexp, xlogy

from torchmetrics_frontier._runtime.serialization import Report

#: The chance of any finding between equal sides is at most this.
LEVEL = 0.05
#: A difference is an echo of another if it is no more than this share of that, or if that leaves only so much of it.
ECHO = 0.35
#: A sample that makes up this share of its side is no mere copy.
_FREQUENT = 0.05


@dataclass(frozen=True, eq=False)
class Finding(Report):
    """One way in which the generated samples differ from the real ones.

    Attributes:
        subject: The names of one or two columns, or a phrase, or the name of a trait such as "length".
        sentence: What differs, and by how much.
        gravity: What it tells about a sample's side, in nats. Findings come in descending order of this.
        p_value: The chance of so large a difference in any of the things tried, if the sides were equal.
    """

    subject: tuple[str, ...]
    sentence: str
    gravity: float
    p_value: float

    def __str__(self) -> str:
        return self.sentence


class Sides(NamedTuple):
    """How many real and generated samples there are. Each tells `weight` times as much as an independent one."""

    real: int
    fake: int
    weight: float = 1.0

    def evidence(self, counts: Any) -> Any:
        """The G statistic of a trait that so many samples of each side have, for one trait or arrays of them."""
        in_real, in_fake = counts
        table = np.array([[in_real, self.real - in_real], [in_fake, self.fake - in_fake]], np.float64)
        expected = table.sum(0) * table.sum(1, keepdims=True) / max(1, self.real + self.fake)
        return self.weight * deviance(table, expected).sum((0, 1))

    def p_value(self, counts: Any) -> float:
        """Twice the smaller tail of Fisher's exact test."""
        real, fake, ours, theirs = (round(self.weight * count) for count in (self.real, self.fake, *counts))
        total = ours + theirs
        possible = np.arange(max(0, total - fake), min(real, total) + 1)
        logs = _log_binomial(real, possible) + _log_binomial(fake, total - possible)
        tail = min(logsumexp(logs[possible <= ours]), logsumexp(logs[possible >= ours]))
        return min(1.0, 2 * math.exp(tail - logsumexp(logs)))

    def shares(self, counts: Any, noun: str) -> str:
        """As in "13% of generated rows and no real one"."""
        in_real, in_fake = counts
        real, fake = percent(in_real / self.real), percent(in_fake / self.fake)
        if not in_fake:
            return f"no generated {noun}, but {real} of real ones"
        return f"{fake} of generated {noun}s and " + (f"{real} of real ones" if in_real else "no real one")


def deviance(observed: Any, expected: Any) -> Any:
    return 2 * (xlogy(observed, observed) - xlogy(observed, np.maximum(expected, 1e-300)))


def chi_square_tail(statistic: float, degrees: int) -> float:
    return float(chdtrc(degrees, max(0.0, statistic))) if degrees > 0 else 1.0


def _log_binomial(n: int, k: Any) -> Any:
    return -betaln(n - k + 1, k + 1)


def percent(share: float) -> str:
    """Only none reads 0%, and only all 100%."""
    nearest_end = min(share, 1 - share)
    decimals = 0 if nearest_end >= 0.095 or not nearest_end else max(1, -math.floor(math.log10(100 * nearest_end)))
    return f"{share:.{decimals}%}"


def weight_of(keys: Any, by_chance: float) -> float:
    """Copies are not independent draws, as far as there are more than the chance of two equal samples explains."""
    counts = np.unique(keys, return_counts=True)[1]
    # Very frequent samples are a collapse or a plain category, and would silence all findings, their own too.
    counts = counts[counts < _FREQUENT * len(keys)]
    return float(min(1.0, (1 + len(keys) * by_chance) / np.median(np.repeat(counts, counts)))) if len(counts) else 1.0


def repeats(real_keys: Any, fake_keys: Any) -> tuple[Sides, list[int]]:
    """How many samples of each side repeat an earlier one, among equally many."""
    size, rng = min(len(real_keys), len(fake_keys)), np.random.default_rng(0)
    chosen = (rng.permutation(np.sort(keys))[:size] for keys in (real_keys, fake_keys))
    return Sides(size, size), [size - len(np.unique(keys)) for keys in chosen]


def is_explained(evidence: float, left: float, p_value: float, level: float) -> bool:
    """Whether little of a difference's evidence is `left` beside a cause, or too little to stand on its own."""
    return left < ECHO * evidence or (p_value > 0 and math.log(p_value / level) + (evidence - left) / 2 > 0)
