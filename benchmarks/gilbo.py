"""GILBO's tightness, validity and time on 10,000 pairs, and the default encoder against the paper's."""

import argparse
import statistics

import torch

from benchmarks import channels
from benchmarks.measuring import print_machine, row, table, timed
from examples.fashion_mnist import GAN, VAE, trained
from torchmetrics_frontier import GILBO

NUM_PAIRS, NUM_SEEDS, CONV_STEPS = 10_000, 3, 500


def fitted(samples, latents, prior, **options):
    metric = GILBO(prior, **options)
    metric.update(samples, latents)
    return timed(metric.report)


def known_truths() -> None:
    fitted(*channels.independent(100)[:2], "normal", max_steps=1)  # so that imports are not timed
    set_aside = {name: (make, "normal", None) for name, make in channels.SET_ASIDE.items()}
    for title, generators in (("tuned on", channels.TUNED), ("set aside", set_aside)):
        table(title, "truth", "GILBO", "share", "highest z", "seconds")
        for name, (make, prior, _) in generators.items():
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


def against_the_papers_encoder() -> None:
    table("model", "default", "seconds", "conv", "seconds")
    for build in (VAE, GAN):
        torch.manual_seed(0)
        model = trained(build(), max_epochs=4)
        with torch.no_grad():
            pairs = (*model.sample(NUM_PAIRS), model.prior)
        runs = fitted(*pairs), fitted(*pairs, encoder="conv", max_steps=CONV_STEPS)
        row(build.__name__, *(cell for report, seconds in runs for cell in (f"{report.value:.1f}", f"{seconds:.0f}")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", action="store_true", help="also train a VAE and a GAN, and compare with 'conv'")
    is_slow = parser.parse_args().slow
    print_machine()
    known_truths()
    if is_slow:
        against_the_papers_encoder()
