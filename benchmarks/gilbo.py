"""GILBO's tightness, validity, operations and time, what each part of its encoder is worth, and the paper's encoder."""

import argparse
import statistics
from unittest.mock import patch

import torch

from benchmarks import cases, channels, operations
from benchmarks.measuring import print_machine, row, table, timed
from examples.fashion_mnist import GAN, VAE, trained
from torchmetrics_frontier import GILBO
from torchmetrics_frontier.gilbo.encoders import default, linear, perceptron, shaper, training, views

NUM_PAIRS, NUM_SEEDS = 10_000, 3


def fitted(samples, latents, prior, **options):
    metric = GILBO(prior, **options)
    metric.update(samples, latents)
    return timed(metric.report)


def known_truths() -> None:
    fitted(*channels.independent(100)[:2], "normal", max_steps=1)  # so that imports are not timed
    for title, generators in (("tuned on", channels.TUNED), ("set aside", channels.SET_ASIDE)):
        table(title, "truth", "GILBO", "share", "highest z", "seconds")
        for name, (make, prior, *_) in generators.items():
            draws = [make(NUM_PAIRS, seed=seed) for seed in range(NUM_SEEDS)]
            runs, truth = [fitted(samples, latents, prior) for samples, latents, _ in draws], draws[0][2]
            value = statistics.mean(report.value for report, _ in runs)
            excess = max((report.value - truth) / report.stderr for report, _ in runs)
            seconds = statistics.median(seconds for _, seconds in runs)
            row(
                name,
                f"{truth:.2f}",
                f"{value:.3f}",
                f"{value / truth:.1%}" if truth else "",
                f"{excess:.1f}",
                f"{seconds:.1f}",
            )


def cost() -> None:
    table("5,000 pairs of 32 latents and 384 columns", "GILBO", "operations", "waits")
    torch.manual_seed(0)
    latents, noise = torch.randn(5000, 32), 0.1 * torch.randn(5000, 384)
    for name, samples in {
        "added to embeddings": torch.from_numpy(cases.embeddings(5000, 384)[0]) + latents @ torch.eye(32, 384),
        "through a tanh": torch.tanh(latents @ torch.randn(32, 384) / 32**0.5) + noise,
        "through a hidden layer": (latents @ torch.randn(32, 128) / 32**0.5).relu() @ torch.randn(128, 384) / 11
        + noise,
    }.items():
        metric = GILBO("normal")
        metric.update(samples, latents)
        count = operations.count(metric.compute)
        row(name, f"{metric.compute():.2f}", f"{count.operations:,}", count.waits)


def _idle(regimen):
    return training.Regimen(1e-12, 0.0, regimen.batch_size, 1e-9)


def _blind_to_earlier_axes(self, inputs, cosines, along, bumps=shaper.Shaper.bumps):
    return bumps(self, inputs, cosines, torch.zeros_like(along))


def _latents_own_axes(residuals, inputs):
    return torch.linalg.cholesky(torch.atleast_2d(residuals.T.cov()), upper=True).inverse().contiguous()


#: What to replace, and by what, to leave each part out.
PARTS = {
    "normal scores": (linear, "NormalScores", views.Standardized),
    "the refiner": (default, "_FOR_REFINER", _idle(default._FOR_REFINER)),
    "the length among its inputs": (default, "_SIZE_OF_LENGTH", 0.0),
    "smooth units": (perceptron, "gelu", torch.relu),
    "the neighbours": (default.DefaultEncoder, "_ask_neighbours", lambda _, task: task),
    "the shaper": (default, "_MAX_SHAPED_DIMS", 0),
    "its view of earlier axes": (shaper.Shaper, "bumps", _blind_to_earlier_axes),
    "its independent axes": (default, "independent_axes", _latents_own_axes),
    "its curves": (shaper, "_NUM_COSINES", 1),
    "the tables": (default, "MAX_COUPLED_DIMS", 0),
    "the adaptive decay": (training, "adapt_weight_decay", lambda *_: False),
}


def parts() -> None:
    """With one seed, so that a point or two of each figure is chance."""
    draws = {name: (*make(NUM_PAIRS), prior) for name, (make, prior, _) in channels.TUNED.items()}

    def shares() -> dict[str, float]:
        return {name: fitted(x, z, prior)[0].value / truth for name, (x, z, truth, prior) in draws.items() if truth}

    table("without", "points lost on average", "at most", "on")
    whole = shares()
    for part, replacement in PARTS.items():
        with patch.object(*replacement):
            losses = {name: 100 * (whole[name] - share) for name, share in shares().items()}
        worst = max(losses, key=losses.get)
        row(part, f"{statistics.mean(losses.values()):.1f}", f"{losses[worst]:.0f}", worst)


def encoders() -> None:
    table("model", "linear", "seconds", "default", "seconds", "conv", "seconds")
    for build in (VAE, GAN):
        torch.manual_seed(0)
        model = trained(build(), max_epochs=4)
        with torch.no_grad():
            draws = [(*model.sample(NUM_PAIRS), model.prior) for _ in range(NUM_SEEDS)]
        cells = []
        for encoder in ("linear", None, "conv"):
            reports, seconds = zip(*(fitted(*pairs, encoder=encoder) for pairs in draws), strict=True)
            cells += [f"{statistics.mean(r.value for r in reports):.1f}", f"{statistics.median(seconds):.0f}"]
        row(build.__name__, *cells)


TABLES = {job.__name__: job for job in (known_truths, cost, parts, encoders)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["known_truths", "cost"], help=f"any of {', '.join(TABLES)}")
    names = parser.parse_args().tables
    print_machine()
    for name in names:
        TABLES[name]()
