"""Inputs of the benchmarks, experiments and tests. Those for GILBO also return the true I(X;Z) in nats."""

import gzip
import os
from functools import partial
from pathlib import Path

import numpy as np

#: Where Debian's `dataset-fashion-mnist` puts the four idx files.
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
#: The file that `python -m benchmarks.published_mauve TEXTS --save FILE` writes.
GPT2_FEATURES = os.environ.get("GPT2_FEATURES")

Sides = tuple[np.ndarray, np.ndarray]
Channel = tuple[np.ndarray, np.ndarray, float]


def fashion_mnist() -> Sides:
    """The 70,000 images as rows in [0, 1], and their classes."""
    parts = {"images-idx3": [], "labels-idx1": []}
    for split in ("train", "t10k"):
        for (kind, arrays), header in zip(parts.items(), (16, 8), strict=True):
            with gzip.open(FASHION_MNIST / f"{split}-{kind}-ubyte.gz") as file:
                arrays.append(np.frombuffer(file.read()[header:], np.uint8))
    pixels, classes = map(np.concatenate, parts.values())
    return (pixels.reshape(len(classes), -1) / 255).astype(np.float32), classes


def dropped_classes(n: int = 10_000) -> Sides:
    """Fashion-MNIST against other images of it, without the last three classes."""
    images, classes = fashion_mnist()
    others = 30_000 + np.flatnonzero(classes[30_000:] < 7)
    return images[:n], images[others[:n]]


def gpt2_features() -> Sides:
    """GPT-2's features of 1,224 WikiText continuations by people, and of as many by GPT-2 XL."""
    with np.load(GPT2_FEATURES) as arrays:
        return arrays["human"], arrays["model"]


def embeddings(n: int, width: int) -> Sides:
    """200 modes with a spectrum like that of deep features, weighted evenly and unevenly. The true FI is 0.105."""
    shared = np.random.default_rng(0)
    spectrum = (np.arange(1, width + 1) ** -0.5).astype(np.float32)
    modes = shared.standard_normal((200, width), np.float32) * spectrum
    rotation = np.linalg.qr(shared.standard_normal((width, width))).Q.astype(np.float32)
    sides = []
    for seed, tilt in enumerate((0, 1.5), 1):
        rng, weights = np.random.default_rng(seed), np.exp(np.linspace(-tilt, tilt, len(modes)))
        rows = modes[rng.choice(len(modes), n, p=weights / weights.sum())]
        rows += 0.7 * rng.standard_normal((n, width), np.float32) * spectrum
        sides.append(rows @ rotation)
    return sides[0], sides[1]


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


def rounded(n: int, latents: int, levels: int, seed: int = 0) -> Channel:
    """Uniform latents, each rounded down to one of a few levels."""
    z = np.random.default_rng(seed).uniform(-1, 1, (n, latents))
    return ((z + 1) * levels // 2).astype(np.float32), z.astype(np.float32), float(latents * np.log(levels))


#: By name, a function of the number of pairs and a seed, and the prior.
CHANNELS = {
    "linear, 8 → 64": (partial(linear_channel, latents=8, width=64), "normal"),
    "linear, 64 → 784": (partial(linear_channel, latents=64, width=784), "normal"),
    "squashed, 8 → 64": (partial(linear_channel, latents=8, width=64, squash=True), "normal"),
    "squashed, 64 → 784": (partial(linear_channel, latents=64, width=784, squash=True), "normal"),
    "memorizer, 3 bits": (partial(memorizer, bits=3), "normal"),
    "memorizer, 10 bits": (partial(memorizer, bits=10), "normal"),
    "rounded, 8 latents, 4 levels": (partial(rounded, latents=8, levels=4), "uniform"),
    "independent": (independent, "normal"),
}
