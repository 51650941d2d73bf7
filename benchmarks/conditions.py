"""The frontier integral of samples and their conditions, where its truth is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks import cases
from benchmarks.measuring import print_machine, row, table
from torchmetrics_frontier import FrontierIntegral
from torchmetrics_frontier.functional import frontier_integral_from_counts

Side = tuple[Tensor, Tensor]
NUM_DRAWS = 3


class Case(NamedTuple):
    real: Side
    fake: Side
    truth: float | None


def truth_from(log_ratios_of_real: Tensor, log_ratios_of_fake: Tensor) -> float:
    """From the exact ln p/q of many rows, in fine bins."""
    counts = [torch.histc(part.clamp(-15, 15), 300, -15, 15) for part in (log_ratios_of_real, log_ratios_of_fake)]
    return float(frontier_integral_from_counts(*counts))


def fashion(relabel: Callable[[Tensor], Tensor], truth: float | None = None, n: int = 4000) -> Case:
    images, labels = (torch.tensor(part) for part in cases.fashion_mnist())
    real, fake = torch.randperm(len(images))[: 2 * n].chunk(2)
    return Case((images[real], labels[real].long()), (images[fake], relabel(labels[fake].long())), truth)


def shuffled(labels: Tensor) -> Tensor:
    return labels[torch.randperm(len(labels))]


def swapped(labels: Tensor) -> Tensor:
    return torch.where(labels == 2, 4, torch.where(labels == 4, 2, labels))  # pullovers and coats


def modes(num_classes: int, wrong: float, n: int, width: int = 32) -> Case:
    """Separate modes, equally often. A share of the fakes is from another mode than its label's."""
    centres, labels = 5 * torch.randn(num_classes, width), torch.arange(n) % num_classes
    others = (labels + torch.randint(1, num_classes, (n,)) * (torch.rand(n) < wrong)) % num_classes
    truth = frontier_integral_from_counts([1e9, 0], [1e9 * (1 - wrong), 1e9 * wrong], estimator="plug-in")
    real, fake = ((centres[index] + torch.randn(n, width), labels) for index in (labels, others))
    return Case(real, fake, float(truth))


def gaussian(
    width: int, dims: int, correlation: float, of_fake: float = 0.0, noise_dims: int = 0, n: int = 5000
) -> Case:
    """`dims` directions of the sample follow as many of the condition. The rest of both is noise."""
    turns = [torch.linalg.qr(torch.randn(size, size)).Q for size in (width, dims + noise_dims)]

    def draw(count: int, rho: float) -> tuple[Tensor, Tensor]:
        conditions = torch.randn(count, dims)
        return rho * conditions + (1 - rho**2) ** 0.5 * torch.randn(count, dims), conditions

    def log_density(x: Tensor, c: Tensor, rho: float) -> Tensor:
        return -((x - rho * c).square() / (1 - rho**2) + np.log(1 - rho**2)).sum(1) / 2

    def side(rho: float) -> Side:
        x, c = (torch.cat([p, torch.randn(n, len(t) - dims)], 1) @ t for p, t in zip(draw(n, rho), turns, strict=True))
        return x, c

    many = [draw(400_000, rho) for rho in (correlation, of_fake)]
    truth = truth_from(*(log_density(*pair, correlation) - log_density(*pair, of_fake) for pair in many))
    return Case(side(correlation), side(of_fake), truth)


def one_class_off(change: Callable[[Tensor], Tensor], log_ratio: Callable[[Tensor], Tensor], n: int = 5000) -> Case:
    """Ten overlapping classes in 64 columns, of which the fakes of one are changed."""
    centres, (real_labels, fake_labels) = 0.3 * torch.randn(10, 64), torch.randint(10, (2, n))
    real, fake, many = torch.randn(n, 64), torch.randn(n, 64), torch.randn(200_000, 64)
    fake = torch.where(fake_labels[:, None] == 0, change(fake), fake)
    truth = truth_from(log_ratio(many), log_ratio(change(many))) / 10
    return Case((real + centres[real_labels], real_labels), (fake + centres[fake_labels], fake_labels), truth)


def spread_by_condition(n: int = 5000) -> Case:
    """The first column of the condition sets the spread of four of 32 columns, and the model ignores it."""

    def draw(count: int, follows: bool) -> Side:
        conditions, rows = torch.randn(count, 8), torch.randn(count, 32)
        rows[:, :4] *= torch.where((conditions[:, :1] if follows else torch.randn(count, 1)) > 0, 2.0, 0.5)
        return rows, conditions

    def log_ratio(rows: Tensor, conditions: Tensor) -> Tensor:
        wide, narrow = (-(rows[:, :4].square() / (2 * s**2) + np.log(s)).sum(1) for s in (2.0, 0.5))
        return torch.where(conditions[:, 0] > 0, wide, narrow) - wide.logaddexp(narrow) + np.log(2)

    return Case(draw(n, True), draw(n, False), truth_from(*(log_ratio(*draw(200_000, f)) for f in (True, False))))


TUNED: dict[str, Callable[[], Case]] = {
    "Fashion-MNIST, right labels": lambda: fashion(torch.clone, 0.0),
    "Fashion-MNIST, shuffled labels": lambda: fashion(shuffled),
    "Fashion-MNIST, pullovers and coats swapped": lambda: fashion(swapped),
    "10 modes, 20% wrong labels": lambda: modes(10, 0.2, 5000),
    "1,000 classes of 10 rows, perfect": lambda: modes(1000, 0.0, 10_000),
    "vector of 4 ignored, 16 columns, ρ = 0.7": lambda: gaussian(16, 4, 0.7),
    "vector of 16 ignored, 384 columns, ρ = 0.4": lambda: gaussian(384, 16, 0.4),
    "vector of 16 followed, 64 columns": lambda: gaussian(64, 16, 0.5, 0.5),
}
SET_ASIDE: dict[str, Callable[[], Case]] = {
    "1,000 classes of 10 rows, 20% wrong labels": lambda: modes(1000, 0.2, 10_000),
    "one of 10 classes shifted": lambda: one_class_off(lambda x: x + 0.25, lambda x: (0.25**2 / 2 - 0.25 * x).sum(1)),
    "one of 10 classes narrowed": lambda: one_class_off(
        lambda x: 0.8 * x, lambda x: (x.square() * (1 / 0.64 - 1) / 2 + np.log(0.8)).sum(1)
    ),
    "vector followed too closely, ρ = 0.8 for 0.5": lambda: gaussian(64, 8, 0.5, 0.8),
    "vector followed backwards, ρ = −0.4 for 0.4": lambda: gaussian(64, 4, 0.4, -0.4),
    "8 of a vector's 256 columns ignored, ρ = 0.6": lambda: gaussian(256, 8, 0.6, noise_dims=248),
    "a vector that sets the spread is ignored": spread_by_condition,
}


def fed(case: Case, **options) -> FrontierIntegral:
    metric = FrontierIntegral(**options)
    for (samples, conditions), is_real in ((case.real, True), (case.fake, False)):
        metric.update(samples, real=is_real, condition=conditions)
    return metric


def drawn(make: Callable[[], Case], seed: int = 0) -> Case:
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make()


def print_table(name: str, makers: dict[str, Callable[[], Case]]) -> None:
    table(name, "sharp truth", "value", "sharp", "k-means")
    for label, make in makers.items():
        draws = [drawn(make, seed) for seed in range(NUM_DRAWS)]
        settings = {}, {"blur": False}, {"quantizer": "kmeans"}
        means = [np.mean([float(fed(case, **options).compute()) for case in draws]) for options in settings]
        row(label, "" if draws[0].truth is None else f"{draws[0].truth:.3f}", *(f"{mean:.3f}" for mean in means))


if __name__ == "__main__":
    print_machine()
    print_table("tuned on", TUNED)
    print_table("set aside", SET_ASIDE)
