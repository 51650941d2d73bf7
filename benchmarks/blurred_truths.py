"""Pairs of Gaussian mixtures. Blur only widens their modes, so the frontier integral is known at every level."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from benchmarks import cases, known_truths

#: The definition, apart from the package: the variance of the noise over that of the real rows, and the weights.
SHARES, WEIGHTS = (*4.0 ** -np.arange(1, 8), 0.0), np.arange(8, 0, -1) / 36


@dataclass(frozen=True)
class Mixture:
    """Mode i is `centres[i]` plus standard normal noise times `factors[i]`. One factor may serve all modes."""

    weights: np.ndarray
    centres: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, modes: known_truths.Modes) -> Mixture:
        return cls(modes.weights, modes.centres, np.diag(modes.scales)[None])

    @property
    def total_variance(self) -> float:
        shares = self.weights / self.weights.sum()
        between = np.square(self.centres - shares @ self.centres).sum(1)
        return float(shares @ (between + np.square(self.factors).sum((1, 2))))

    def blurred(self, variance: float) -> Mixture:
        covariances = self.factors.swapaxes(1, 2) @ self.factors + variance * np.eye(self.centres.shape[1])
        return replace(self, factors=np.linalg.cholesky(covariances).swapaxes(1, 2))

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.weights), n, p=self.weights / self.weights.sum())
        rows = rng.standard_normal((n, self.centres.shape[1]))
        for index, factor in enumerate(self.factors):
            rows[chosen % len(self.factors) == index] @= factor
        return rows + self.centres[chosen]

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        by_mode = np.empty((len(rows), len(self.weights)))
        for index, factor in enumerate(self.factors):
            modes, inverse = slice(index, None, len(self.factors)), np.linalg.inv(factor)
            white, centres = rows @ inverse, self.centres[modes] @ inverse
            squares = np.square(white).sum(1)[:, None] - 2 * white @ centres.T + np.square(centres).sum(1)
            by_mode[:, modes] = -squares / 2 - np.linalg.slogdet(factor)[1]
        return special.logsumexp(by_mode, 1, self.weights / self.weights.sum())


@dataclass(frozen=True)
class BlurredProblem:
    real: Mixture
    fake: Mixture

    def by_blur(self, n: int = 20_000) -> np.ndarray:
        """The true value at each level, coarsest first."""
        variances = self.real.total_variance * np.array(SHARES)
        return np.array(
            [known_truths.of_densities(self.real.blurred(v), self.fake.blurred(v)).truth(n) for v in variances]
        )

    def truth(self, n: int = 20_000) -> float:
        return float(WEIGHTS @ self.by_blur(n))

    def sides(self, n: int, seed: int = 0) -> cases.Sides:
        return known_truths.rotated(self.real, self.fake).sides(n, seed)


def mixtures(width: int = 384, modes: int = 20, seed: int = 0) -> dict[str, BlurredProblem]:
    pairs = known_truths.faults_of_modes(width, modes, seed)
    return {name: BlurredProblem(*map(Mixture.of, pair)) for name, pair in pairs.items()}


def set_aside() -> dict[str, BlurredProblem]:
    """Problems that were written before the learner was tuned, and run only afterwards. Do not tune on them."""
    rng, scales = np.random.default_rng(7), np.arange(1, 97) ** -0.7
    one = Mixture(np.ones(1), np.zeros((1, 96)), np.diag(scales)[None])
    stretch = np.eye(96) + 1.2 * np.outer(*[stats.ortho_group.rvs(96, random_state=rng)[0]] * 2)
    turns = stats.ortho_group.rvs(24, 12, random_state=rng)
    tilted = Mixture(np.ones(6), rng.normal(0, 0.8, (6, 24)), np.geomspace(1, 0.1, 24)[:, None] * turns[:6])
    blended = replace(tilted, factors=tilted.factors @ (np.eye(24) + 0.06 * turns[6:]))
    angles = 2 * np.pi * np.arange(16) / 16
    ring = Mixture(np.ones(16), np.c_[np.cos(angles), np.sin(angles), np.zeros((16, 6))], 0.08 * np.eye(8)[None])
    families = rng.normal(0, scales, (8, 96)).repeat(10, 0) + rng.normal(0, 0.4 * scales, (80, 96))
    nested = Mixture(np.ones(80), families, 0.3 * one.factors)
    return {
        "one direction stretched, 96 columns": BlurredProblem(one, replace(one, factors=stretch @ one.factors)),
        "six modes, each tilted its own way": BlurredProblem(tilted, blended),
        "a ring of 16 modes, too large": BlurredProblem(ring, replace(ring, centres=1.1 * ring.centres)),
        "a third of 80 nested modes dropped": BlurredProblem(
            nested, replace(nested, weights=1.0 * (np.arange(80) % 3 > 0))
        ),
        "80 nested modes drawn together": BlurredProblem(nested, replace(nested, centres=0.93 * nested.centres)),
    }
