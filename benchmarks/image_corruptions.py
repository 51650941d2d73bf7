"""The k-means frontier integral of DINOv2 features of Fashion-MNIST, as the generated side gets worse."""

import torch
from torch.nn.functional import avg_pool2d

from benchmarks import cases
from benchmarks.measuring import row, table
from torchmetrics_frontier import FrontierIntegral
from torchmetrics_frontier.extractors import ImageFeatures


def corruption_scores(n: int, levels: list[int], **options) -> dict[str, list[float]]:
    pixels, classes = map(torch.tensor, cases.fashion_mnist())
    images = pixels.view(-1, 1, 28, 28)
    pool, pool_classes = images[30_000:], classes[30_000:]
    clean, noise = pool[:n], torch.randn(n, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    corruptions = {
        "blur": lambda level: clean.lerp(avg_pool2d(clean, 3, 1, 1), 0.25 * level),
        "noise": lambda level: (clean + 0.015 * level * noise).clamp(0, 1),
        "dropped classes": lambda level: pool[pool_classes < 10 - 2 * level][:n],
    }
    metric = FrontierIntegral(ImageFeatures(), reset_real_features=False, **options)
    metric.update(images[:n], real=True)

    def score(fake: torch.Tensor) -> float:
        metric.reset()
        metric.update(fake, real=False)
        return float(metric.compute())

    scores = {name: [score(corrupt(level)) for level in levels] for name, corrupt in corruptions.items()}
    return {"none": [score(clean)]} | scores


if __name__ == "__main__":
    table("corruption", "level 1", "level 2", "level 3")
    for name, values in corruption_scores(200, [1, 2, 3], quantizer="kmeans").items():
        row(name, *(f"{value:.3f}" for value in values))
