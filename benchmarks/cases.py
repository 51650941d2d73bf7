"""Inputs of the benchmarks, experiments and tests."""

import gzip
import os
from pathlib import Path

import numpy as np

#: Where Debian's `dataset-fashion-mnist` puts the four idx files.
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
#: The file that `python -m benchmarks.published_mauve TEXTS --save FILE` writes.
GPT2_FEATURES = os.environ.get("GPT2_FEATURES")
#: DINOv2's features of CIFAR-10 images and of a flow's samples, in the form that `cifar_features` reads.
CIFAR_FEATURES = os.environ.get("CIFAR_FEATURES")

Sides = tuple[np.ndarray, np.ndarray]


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


def cifar_features() -> dict[str, np.ndarray]:
    """Sets of rows by name. The file holds one byte a value, with each column's `step` and `mean`."""
    with np.load(CIFAR_FEATURES) as arrays:
        names = [name for name in arrays if name not in ("step", "mean")]
        return {name: (arrays[name] * arrays["step"] + arrays["mean"]).astype(np.float32) for name in names}


def embeddings(n: int, width: int) -> Sides:
    """200 modes with a spectrum like that of deep features, weighted evenly and unevenly. The sharp FI is 0.105."""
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
