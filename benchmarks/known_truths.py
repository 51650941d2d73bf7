"""Pairs of distributions in many dimensions whose frontier integral is known.

It is the mean of 1 − L/sinh(L) over samples of both, where L = ln p/q.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from benchmarks import cases

Draw = Callable[[int, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Problem:
    """`show` maps the draws to what the metric gets. It is one-to-one, so it leaves the truth as it is."""

    draw_real: Draw
    draw_fake: Draw
    log_ratio: Callable[[np.ndarray], np.ndarray]
    show: Callable[[np.ndarray], np.ndarray] = np.asarray

    def truth(self, n: int = 20_000) -> float:
        ratios = np.abs(self.log_ratio(self._pooled(n, 2**32))).clip(1e-6, 500)
        return float(1 - np.mean(ratios / np.sinh(ratios)))

    def sides(self, n: int, seed: int = 0) -> cases.Sides:
        real, fake = np.split(self.show(self._pooled(n, seed)).astype(np.float32), 2)
        return real, fake

    def _pooled(self, n: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return np.concatenate([self.draw_real(n, rng), self.draw_fake(n, rng)])


@dataclass(frozen=True)
class Modes:
    """A mixture of Gaussians that share their scales, one for each column."""

    weights: np.ndarray
    centres: np.ndarray
    scales: np.ndarray

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.weights), n, p=self.weights / self.weights.sum())
        return rng.normal(self.centres[chosen], self.scales)

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        rows, centres = rows / self.scales, self.centres / self.scales
        affinities = rows @ centres.T - np.square(centres).sum(1) / 2
        mixed = special.logsumexp(affinities, 1, self.weights / self.weights.sum())
        return mixed - np.square(rows).sum(1) / 2 - np.log(self.scales).sum()


def rotation(width: int, seed: int) -> np.ndarray:
    return stats.ortho_group.rvs(width, random_state=seed)


def faults_of_modes(width: int, modes: int, seed: int) -> dict[str, tuple[Modes, Modes]]:
    """Ten faults of a mixture whose spectrum decays like that of deep features."""
    rng, columns = np.random.default_rng(seed), np.arange(width)
    scales = 0.7 / np.sqrt(1 + columns)
    real = Modes(np.ones(modes), rng.normal(0, scales, (modes, width)), scales)

    def step(length: float, start: int, stop: int) -> np.ndarray:
        """So many standard deviations, in a random direction among some of the columns."""
        unit = np.zeros(width)
        unit[start:stop] = rng.standard_normal(stop - start)
        return length * scales * unit / np.linalg.norm(unit)

    drifts = np.array([step(1.6, 0, 32) for _ in range(modes)])
    fakes = {
        "mode weights": replace(real, weights=np.exp(np.linspace(-1.5, 1.5, modes))),
        "dropped modes": replace(real, weights=1.0 * (np.arange(modes) >= modes // 4)),
        "shift, leading": replace(real, centres=real.centres + step(1.2, 0, 16)),
        "shift, trailing": replace(real, centres=real.centres + step(1.2, width // 2, width)),
        "temperature": replace(real, scales=0.95 * scales),
        "blur": replace(real, scales=scales * np.where(columns < width // 2, 1, 0.93)),
        "narrow columns": replace(real, scales=scales * np.where(np.isin(columns, (5, 11, 40)), 0.4, 1)),
        "modes drift": replace(real, centres=real.centres + drifts),
        "rare artifact": Modes(
            np.repeat([9.0, 1.0], modes), np.vstack([real.centres, real.centres + step(8, width // 4, width)]), scales
        ),
    }
    ball = Modes(np.ones(1), np.zeros((1, 64)), np.ones(64))
    pairs = {name: (real, fake) for name, fake in fakes.items()}
    pairs["isotropic shift"] = ball, replace(ball, centres=ball.centres + 1 / 8)
    return pairs


def mixtures(width: int = 384, modes: int = 20, seed: int = 0) -> dict[str, Problem]:
    return {name: rotated(*pair) for name, pair in faults_of_modes(width, modes, seed).items()}


def of_densities(real, fake) -> Problem:
    """Two objects with `draw` and `log_density`."""
    return Problem(real.draw, fake.draw, lambda x: real.log_density(x) - fake.log_density(x))


def rotated(real, fake) -> Problem:
    """Two mixtures behind a rotation, which hides their columns."""
    turn = rotation(real.centres.shape[1], 0)
    return replace(of_densities(real, fake), show=lambda x: x @ turn)


def warped(problem: Problem) -> Problem:
    """The same behind a leaky ReLU, another rotation and a sinh."""

    def show(draws: np.ndarray) -> np.ndarray:
        rows = problem.show(draws)
        return np.sinh(np.maximum(rows, rows / 2) @ rotation(rows.shape[1], 1) / rows.std())

    return replace(problem, show=show)


def _of_scipy(real, fake, width: int | None = None) -> Problem:
    """Two frozen distributions: of whole rows, or of each of `width` independent columns."""

    def draw(side) -> Draw:
        return lambda n, rng: side.rvs(n if width is None else (n, width), random_state=rng)

    return Problem(draw(real), draw(fake), lambda x: (real.logpdf(x) - fake.logpdf(x)).reshape(len(x), -1).sum(1))


def _sparse(width: int = 500) -> Problem:
    """Most entries are 0, as after a ReLU. The model fires 40 of the columns too often."""
    real = np.geomspace(0.3, 0.01, width)
    fake = real * np.where(np.arange(width) % (width // 40) == 0, 1.8, 1)

    def draw(rates: np.ndarray) -> Draw:
        return lambda n, rng: (rng.random((n, width)) < rates) * rng.exponential(1, (n, width))

    return Problem(
        draw(real), draw(fake), lambda x: np.log(np.where(x > 0, real / fake, (1 - real) / (1 - fake))).sum(1)
    )


def _curved() -> Problem:
    """Six latents on a curved surface in 200 dimensions. The model ties two of them and narrows a third."""
    rng, covariance = np.random.default_rng(0), np.diag([1, 1, 0.4, 1, 1, 1.0])
    covariance[0, 1] = covariance[1, 0] = 0.7
    first, second = rng.normal(0, 0.6, (6, 64)), rng.normal(0, 0.25, (64, 200))
    latents = _of_scipy(*(stats.multivariate_normal(cov=c) for c in (np.eye(6), covariance)))
    return replace(latents, show=lambda z: np.tanh(np.sin(z @ first + np.arange(64)) @ second))


def _sticky_bits(width: int = 100) -> Problem:
    """Fair bits, against bits that repeat the one before them 56% of the time."""

    def draw(change: float) -> Draw:
        return lambda n, rng: np.cumsum(rng.random((n, width)) < np.r_[0.5, np.full(width - 1, change)], 1) % 2

    return Problem(draw(0.5), draw(0.44), lambda x: np.log(0.5 / np.where(np.diff(x) != 0, 0.44, 0.56)).sum(1))


def _checkerboard(width: int = 16) -> Problem:
    """The product of three columns is positive in 90% of the fakes. No mean or covariance shows it."""

    def draw_fake(n: int, rng: np.random.Generator) -> np.ndarray:
        rows = rng.standard_normal((n, width))
        rows[:, 0] *= np.sign(rows[:, :3].prod(1)) * rng.choice([1, -1], n, p=[0.9, 0.1])
        return rows

    return Problem(
        lambda n, rng: rng.standard_normal((n, width)),
        draw_fake,
        lambda x: np.log(0.5 / np.where(x[:, :3].prod(1) > 0, 0.9, 0.1)),
    )


def _tilted_images(trait: Callable[[np.ndarray], np.ndarray]) -> Problem:
    """Fashion-MNIST, where the model prefers the images that rank high in some trait."""
    images = cases.fashion_mnist()[0].reshape(-1, 28, 28)
    rank = stats.rankdata(trait(images) / images.mean((1, 2))) / len(images)
    weights = np.exp(4 * rank) / np.exp(4 * rank).mean()
    return Problem(
        lambda n, rng: rng.integers(len(images), size=n),
        lambda n, rng: rng.choice(len(images), n, p=weights / len(images)),
        lambda index: -np.log(weights[index]),
        lambda index: images[index].reshape(len(index), -1),
    )


def other_kinds() -> dict[str, Problem]:
    return {
        "skewed, 100 gamma columns": _of_scipy(stats.gamma(2, scale=1 / 2), stats.gamma(2.4, scale=1 / 2.4), 100),
        "sparse, 500 columns": _sparse(),
        "curved surface in 200 dimensions": _curved(),
        "heavy tails, 50 columns": _of_scipy(*(stats.multivariate_t(np.full(50, m), df=3) for m in (0, 0.2))),
        "sticky bits, 100 columns": _sticky_bits(),
        "checkerboard in 3 of 16 columns": _checkerboard(),
    }


def hard_to_learn() -> dict[str, Problem]:
    """One of 8 real columns has two modes, and the model is a Gaussian of the same moments. Cells find that by luck."""
    real = Modes(np.ones(2), np.outer([0.97, -0.97], np.eye(8)[0]), np.r_[(1 - 0.97**2) ** 0.5, np.ones(7)])
    fake = Modes(np.ones(1), np.zeros((1, 8)), np.ones(8))
    return {"two modes in one of 8 columns": of_densities(real, fake), "the same, rotated": rotated(real, fake)}


def tilted_images() -> dict[str, Problem]:
    return {
        "lopsided images": _tilted_images(lambda images: np.abs(images - images[:, :, ::-1]).mean((1, 2))),
        "striped images": _tilted_images(lambda images: np.abs(np.diff(images, axis=1)).mean((1, 2))),
    }


def set_aside() -> dict[str, Problem]:
    """Problems that were written apart from the work on the learner. Do not tune on them."""
    lags, angles = np.abs(np.subtract.outer(*[np.arange(64)] * 2)), np.random.default_rng(0).integers(-2, 3, (8, 60))
    series = _of_scipy(*(stats.multivariate_normal(cov=memory**lags) for memory in (0.8, 0.84)))
    tied = _of_scipy(*(stats.multivariate_normal(cov=np.where(lags, tie, 1)) for tie in (0.3, 0.4)))
    torus = _of_scipy(stats.vonmises(1.0), stats.vonmises(1.7), 8)
    peaked = _of_scipy(stats.norm(), stats.laplace(scale=0.5**0.5), 12)
    real, fake = stats.poisson(0.5), stats.nbinom(4, 4 / 4.5)
    return {
        "log-normal, 64 tied columns": replace(tied, show=np.exp),
        "word counts that burst, 300 columns": Problem(
            *(lambda n, rng, side=side: side.rvs((n, 300), random_state=rng) for side in (real, fake)),
            lambda x: (real.logpmf(x) - fake.logpmf(x)).sum(1),
        ),
        "a torus in 120 dimensions": replace(torus, show=lambda x: np.c_[np.cos(x @ angles), np.sin(x @ angles)]),
        "a series of 64 steps with more memory": series,
        "Laplace for normal, 12 rotated columns": replace(peaked, show=lambda x: x @ rotation(12, 0)),
    }
