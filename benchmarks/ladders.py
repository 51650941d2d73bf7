"""Rows of ever worse models, and how often the frontier integral puts them in order."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import signal, special

from benchmarks import cases, models
from benchmarks.measuring import row, table
from torchmetrics_frontier.functional import frontier_integral

#: Draws the real rows, and the fake ones of each model from the best to the worst.
Ladder = Callable[[np.random.Generator], tuple[np.ndarray, list[np.ndarray]]]


def _small_images() -> tuple[np.ndarray, ...]:
    """Fashion-MNIST pooled to 14 × 14, its classes, its mean and its principal axes."""
    pixels, classes = cases.fashion_mnist()
    images = pixels.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(pixels), -1)
    return images, classes, images.mean(0), np.linalg.eigh(np.cov(images.T)).eigenvectors[:, ::-1]


def pixel_faults(n: int = 3000, seed: int = 0) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Real images at 14 × 14, and other images with 17 faults, from invisible to grave."""
    (images, classes, mean, axes), rng = _small_images(), np.random.default_rng(seed)
    real, others = np.split(rng.permutation(len(images)), [n])
    clean, faults = images[others[:n]], {}
    faults["+ 0.002"] = clean + 0.002
    faults |= {f"noise of {deviation}": rng.normal(clean, deviation) for deviation in (0.003, 0.03, 0.1, 0.3)}
    faults |= {f"{k} components": mean + (clean - mean) @ axes[:, :k] @ axes[:, :k].T for k in (64, 24, 12, 6, 3)}
    faults |= {f"the last {k} classes dropped": images[others[classes[others] < 10 - k][:n]] for k in (1, 3, 5)}
    faults |= {f"scaled by {factor}": factor * clean for factor in (0.97, 0.8, 0.5)}
    faults["trousers only"] = images[others[classes[others] == 1][:n]]
    return images[real], {name: rows.astype(np.float32) for name, rows in faults.items()}


def of_pixels(n: int = 3000) -> dict[str, Ladder]:
    """Fashion-MNIST, pooled to 14 × 14."""
    images, classes, mean, axes = _small_images()

    def ladder(spoil: Callable, levels: tuple) -> Ladder:
        def draw(rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
            real, others = np.split(rng.permutation(len(images)), [n])
            return images[real], [spoil(others, level, rng) for level in levels]

        return draw

    def noisy(others, deviation, rng):
        return rng.normal(images[others[:n]], deviation)

    def projected(others, count, _):
        return mean + (images[others[:n]] - mean) @ axes[:, :count] @ axes[:, :count].T

    def marked(others, dropped, _):
        return images[others[classes[others] < 10 - dropped][:n]] + 0.1 * np.eye(len(mean))[0]

    return {
        "noise of s.d. 0, 0.01, 0.03, 0.3": ladder(noisy, (0, 0.01, 0.03, 0.3)),
        "16, 8, 4 components": ladder(projected, (16, 8, 4)),
        "64, 32 components": ladder(projected, (64, 32)),
        "a marked corner, and 0, 1, 3, 6 classes dropped": ladder(marked, (0, 1, 3, 6)),
    }


def set_aside(n: int = 3000) -> dict[str, Ladder]:
    """Ladders that were written before the learner was tuned, and run only afterwards. Do not tune on them."""
    images = cases.fashion_mnist()[0]
    topics = np.random.default_rng(0).dirichlet(np.full(200, 0.1), 12)

    def blends(rng):
        real, first, second = images[rng.permutation(len(images))[: 3 * n]].reshape(3, n, -1)
        return real, [first + share * (second - first) for share in (0.02, 0.1, 0.25, 0.5)]

    def series(rng):
        def draw(memory):
            return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], rng.standard_normal((n, 248)))[:, 200:]

        return draw(0.95), [draw(memory) for memory in (0.94, 0.9, 0.8, 0.5, 0)]

    def counts(rng):
        def draw(temperature):
            return rng.multinomial(
                60, special.softmax(np.log(topics + 1e-9) / temperature, 1)[rng.integers(12, size=n)]
            )

        return 1.0 * draw(1), [1.0 * draw(temperature) for temperature in (0.9, 0.8, 0.6, 0.3)]

    return {
        "images with 2%, 10%, 25%, 50% of another blended in": blends,
        "series with a memory of 0.94, 0.9, 0.8, 0.5, 0 for 0.95": series,
        "word counts at temperatures of 0.9, 0.8, 0.6, 0.3": counts,
    }


def of_checkpoints(real: np.ndarray, pools: dict[int, np.ndarray], n: int) -> Ladder:
    return lambda rng: (rng.choice(real, n, False), [rng.choice(pools[s], n, False) for s in sorted(pools)[::-1]])


def main(draws: int = 10) -> None:
    images, decoded = models.vae()
    features = models.dinov2(images[:4000]), {step: models.dinov2(pool[:3000]) for step, pool in decoded.items()}
    ladders = of_pixels() | {
        "a flow after 2,000, 500, 250, 125 steps": of_checkpoints(*models.flow(), 3000),
        "a VAE after 4,000, 2,000, 1,000, 500 steps": of_checkpoints(images, decoded, 1500),
        "the same on DINOv2 features": of_checkpoints(*features, 1500),
    }
    ladders |= set_aside()
    table("ladder", "default", f"in order of {draws}", "k-means", f"in order of {draws}")
    for name, ladder in ladders.items():
        drawn, cells = [ladder(np.random.default_rng(seed)) for seed in range(draws)], []
        for quantizer in ("auto", "kmeans"):
            values = [[float(frontier_integral(r, fake, quantizer=quantizer)) for fake in fakes] for r, fakes in drawn]
            cells.append(", ".join(f"{mean:.4f}" for mean in np.mean(values, 0)))
            cells.append(sum(all(a < b for a, b in pairwise(draw)) for draw in values))
        row(name, *cells)


if __name__ == "__main__":
    main()
