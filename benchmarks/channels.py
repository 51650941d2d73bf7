"""Generators whose true I(X;Z) is known. Each gives samples, latents and that value in nats."""

from functools import partial

import numpy as np
from scipy import integrate, special, stats

Channel = tuple[np.ndarray, np.ndarray, float]


def linear_channel(n: int, latents: int, width: int, seed: int = 0, squash: bool = False) -> Channel:
    """x = Az + noise for normal z, with gains over two decades. A sigmoid on x does not change the information."""
    rng, noise = np.random.default_rng(seed), 0.1
    gains = np.logspace(0.5, -1.5, latents)
    outputs = np.linalg.qr(rng.standard_normal((width, latents))).Q
    matrix = (outputs * gains) @ np.linalg.qr(rng.standard_normal((latents, latents))).Q
    z = rng.standard_normal((n, latents))
    x = z @ matrix.T + noise * rng.standard_normal((n, width))
    if squash:
        x = (1 + np.tanh(x / np.hypot(np.linalg.norm(matrix, axis=1), noise))) / 2
    return x.astype(np.float32), z.astype(np.float32), float(np.log(np.hypot(1, gains / noise)).sum())


def independent(n: int, seed: int = 0) -> Channel:
    """Samples that ignore their normal latents."""
    x, z = np.split(np.random.default_rng(seed).standard_normal((n, 72), np.float32), [64], 1)
    return x, z, 0.0


def memorizer(n: int, bits: int, seed: int = 0) -> Channel:
    """The signs of the first `bits` of 16 normal latents choose a stored image."""
    rng = np.random.default_rng(seed)
    stored = rng.random((1 << bits, 784), np.float32)
    z = rng.standard_normal((n, 16), np.float32)
    return stored[((z[:, :bits] > 0) << np.arange(bits)).sum(1)], z, float(np.log(len(stored)))


def indexed(n: int, seed: int = 0) -> Channel:
    """One of eight latents chooses among a hundred stored images, to which noise is added."""
    rng = np.random.default_rng(seed)
    stored, z = rng.standard_normal((100, 200)), rng.standard_normal((n, 8))
    return stored[(100 * special.ndtr(z[:, 0])).astype(int)] + 0.3 * rng.standard_normal((n, 200)), z, np.log(100)


def rounded(n: int, latents: int, levels: int, seed: int = 0) -> Channel:
    """Uniform latents, each rounded down to one of a few levels."""
    z = np.random.default_rng(seed).uniform(-1, 1, (n, latents))
    return ((z + 1) * levels // 2).astype(np.float32), z.astype(np.float32), float(latents * np.log(levels))


def _turned(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rows @ np.linalg.qr(rng.standard_normal((rows.shape[1],) * 2)).Q


def _entropy(density: np.ndarray, grid: np.ndarray) -> float:
    return float(integrate.trapezoid(special.entr(density), grid))


def _noise_entropy(deviation: float) -> float:
    return float(stats.norm(0, deviation).entropy())


def _through_noise(function, deviation: float) -> float:
    """I(f(z) + noise; z) for one standard normal z."""
    return _of_noisy(function(special.ndtri((np.arange(4000) + 0.5) / 4000)), deviation)


def _of_noisy(values: np.ndarray, deviation: float) -> float:
    """I(v + noise; v) for a v that takes the `values` equally often."""
    grid = np.linspace(values.min() - 6 * deviation, values.max() + 6 * deviation, 3000)
    return _entropy(stats.norm.pdf(grid[:, None], values, deviation).mean(1), grid) - _noise_entropy(deviation)


def folded(n: int, latents: int = 4, seed: int = 0) -> Channel:
    """The sizes of rotated latents, without their signs. The posterior has 2^d modes."""
    rng = np.random.default_rng(seed)
    z, noise = rng.standard_normal((2, n, latents))
    return np.abs(_turned(z, rng)) + 0.1 * noise, z, latents * _through_noise(np.abs, 0.1)


def rotated_cuts(n: int, latents: int = 8, levels: int = 4, seed: int = 0) -> Channel:
    """Rotated latents, each cut into equally likely levels."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, latents))
    return (levels * special.ndtr(_turned(z, rng))) // 1, z, latents * np.log(levels)


def deep_channel(n: int, latents: int, width: int, seed: int = 0) -> Channel:
    """Latents plus noise of s.d. 0.2, through three leaky layers and a wide tanh, which all lose nothing."""
    rng = np.random.default_rng(seed)
    z, noise = rng.standard_normal((2, n, latents))
    hidden = z + 0.2 * noise
    for _ in range(3):
        hidden = _turned(hidden, rng)
        hidden = stats.zscore(np.maximum(hidden, 0.3 * hidden))
    return np.tanh(hidden @ rng.standard_normal((latents, width)) / latents**0.5), z, latents * np.log(1 + 0.2**-2) / 2


def spiral(n: int, latents: int, seed: int = 0) -> Channel:
    """Two columns follow their latents at correlation 0.8, turned by the row's mean square (Czyż et al. 2023)."""
    z, x = np.random.default_rng(seed).standard_normal((2, n, latents))
    first, second = (0.8 * z[:, :2] + 0.6 * x[:, :2]).T
    angle = (first**2 + second**2 + np.square(x[:, 2:]).sum(1)) / latents
    x[:, 0], x[:, 1] = first * np.cos(angle) - second * np.sin(angle), first * np.sin(angle) + second * np.cos(angle)
    return x, z, -np.log(1 - 0.8**2)


def student(n: int, seed: int = 0) -> Channel:
    """A bivariate Cauchy, whose coordinates share only their scale. One is mapped to a normal latent."""
    first, second, scale = np.random.default_rng(seed).standard_normal((3, n, 1))
    return first / scale, special.ndtri(stats.cauchy.cdf(second / scale)), np.log(8 * np.pi) - 3


def largest(n: int, seed: int = 0) -> Channel:
    """The largest of ten latents chooses one of ten images."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 10))
    return rng.random((10, 64))[z.argmax(1)], z, np.log(10)


def waves(n: int, seed: int = 0) -> Channel:
    """Sines of three of six rotated latents, with noise, mixed into 20 columns."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 6))
    rows = np.sin(2.5 * _turned(z, rng)[:, :3]) + 0.1 * rng.standard_normal((n, 3))
    return rows @ rng.standard_normal((3, 20)), z, 3 * _through_noise(lambda v: np.sin(2.5 * v), 0.1)


def rings(n: int, seed: int = 0) -> Channel:
    """The lengths of two pairs of latents, with noise. Each posterior is a ring."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 4))
    of_one = _through_noise(lambda v: np.sqrt(-2 * special.log_ndtr(v)), 0.1)
    return np.hypot(z[:, :2], z[:, 2:]) + 0.1 * rng.standard_normal((n, 2)), z, 2 * of_one


def rectified(n: int, seed: int = 0) -> Channel:
    """Twelve rotated latents through a ReLU, with noise, mixed into 100 columns."""
    rng = np.random.default_rng(seed)
    z, noise = rng.standard_normal((2, n, 12))
    rows = (_turned(z, rng).clip(min=0) + 0.1 * noise) @ rng.standard_normal((12, 100))
    return rows, z, 12 * _through_noise(lambda v: v.clip(min=0), 0.1)


def directions(n: int, seed: int = 0) -> Channel:
    """The direction of two of three latents, up to its sign, chooses one of six images. Posteriors are bow ties."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 3))
    return rng.random((6, 64))[(np.arctan2(z[:, 0], z[:, 1]) % np.pi * 6 / np.pi).astype(int)], z, np.log(6)


def mirrored(n: int, seed: int = 0) -> Channel:
    """Eight latents plus noise, all with one random sign, mixed into 32 columns. Posteriors have two distant modes."""
    rng = np.random.default_rng(seed)
    z, noise = rng.standard_normal((2, n, 8))
    rows = rng.choice([-1, 1], (n, 1)) * (z + 0.2 * noise)
    return rows @ rng.standard_normal((8, 32)), z, 8 * np.log(1 + 0.2**-2) / 2 - np.log(2)


def products(n: int, seed: int = 0) -> Channel:
    """Products of two pairs of six rotated latents, with noise, mixed into 16 columns. Posteriors are hyperbolas."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 6))
    along = _turned(z, rng)
    rows = along[:, :2] * along[:, 2:4] + 0.2 * rng.standard_normal((n, 2))
    many = np.random.default_rng(0).standard_normal((2, 4_000_000)).prod(0)
    return rows @ rng.standard_normal((2, 16)), z, 2 * _of_noisy(np.sort(many)[500::1000], 0.2)


def codebook(n: int, seed: int = 0) -> Channel:
    """The nearest of 32 codes to five latents chooses an image, to which a little noise is added."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    codes, z = fixed.standard_normal((32, 5)), rng.standard_normal((n, 5))

    def nearest(latents: np.ndarray) -> np.ndarray:
        return (latents @ codes.T - np.square(codes).sum(1) / 2).argmax(1)

    truth = stats.entropy(np.bincount(nearest(fixed.standard_normal((1_000_000, 5)))))
    return rng.random((32, 100))[nearest(z)] + 0.05 * rng.standard_normal((n, 100)), z, float(truth)


def classes(n: int, seed: int = 0) -> Channel:
    """One uniform latent chooses among four distant classes, each with its own linear map of eleven noisy others."""
    rng = np.random.default_rng(seed)
    z, noise = rng.uniform(-1, 1, (n, 12)), rng.standard_normal((n, 11))
    maps, centres, chosen = rng.standard_normal((4, 11, 40)), 4 * rng.standard_normal((4, 40)), (2 * z[:, 0] + 2) // 1
    rows = np.einsum("nd,ndw->nw", z[:, 1:] + 0.1 * noise, maps[chosen.astype(int)]) + centres[chosen.astype(int)]
    return rows, z, np.log(4) + 11 * _of_noisy((np.arange(4000) + 0.5) / 2000 - 1, 0.1)


#: By name, a function of the number of pairs and a seed, the prior, and the share of the truth that the tests ask for.
TUNED = {
    "linear, 8 → 64": (partial(linear_channel, latents=8, width=64), "normal", 0.95),
    "linear, 64 → 784": (partial(linear_channel, latents=64, width=784), "normal", 0.95),
    "squashed, 8 → 64": (partial(linear_channel, latents=8, width=64, squash=True), "normal", 0.95),
    "squashed, 64 → 784": (partial(linear_channel, latents=64, width=784, squash=True), "normal", 0.95),
    "memorizer, 3 bits": (partial(memorizer, bits=3), "normal", 0.95),
    "memorizer, 10 bits": (partial(memorizer, bits=10), "normal", 0.95),
    "a hundred noisy images": (indexed, "normal", 0.85),
    "rounded, 8 latents, 4 levels": (partial(rounded, latents=8, levels=4), "uniform", 0.95),
    "independent": (independent, "normal", 0.95),
    "folded, 4 latents": (folded, "normal", 0.85),
    "rotated cuts, 8 latents, 4 levels": (rotated_cuts, "normal", 0.8),
    "deep, 8 → 64": (partial(deep_channel, latents=8, width=64), "normal", 0.85),
    "deep, 16 → 128": (partial(deep_channel, latents=16, width=128), "normal", 0.7),
    "spiral, 5 latents": (partial(spiral, latents=5), "normal", 0.88),
    "spiral, 25 latents": (partial(spiral, latents=25), "normal", 0.85),
    "student": (student, "normal", 0.75),
    "the largest of ten latents": (largest, "normal", 0.77),
    "waves of three latents": (waves, "normal", 0.8),
    "twelve rectified latents": (rectified, "normal", 0.9),
    "two rings": (rings, "normal", 0.9),
    "six directions": (directions, "normal", 0.8),
    "mirrored, 8 latents": (mirrored, "normal", 0.7),
}
#: Written before the encoder was tuned, and not looked at until it was.
SET_ASIDE = {
    "products of two pairs of latents": (products, "normal"),
    "a codebook of 32 images": (codebook, "normal"),
    "four classes with linear maps": (classes, "uniform"),
}
