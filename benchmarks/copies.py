"""The copy rate of generators whose share of copies is known, its false alarms, and the speed of its search."""

import argparse
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from benchmarks import cases, models
from benchmarks.measuring import fed, measure, print_machine, row, table
from torchmetrics_frontier import CopyRate, Features
from torchmetrics_frontier.extractors import ImageFeatures
from torchmetrics_frontier.reports import CopyReport

Data = Callable[[int], Tensor]
Change = Callable[[Tensor], Tensor]
NUM_FAKES = 2000


def normal(width: int) -> Data:
    return lambda count: torch.randn(count, width)


@cache
def _images() -> Tensor:
    return torch.from_numpy(cases.fashion_mnist()[0])


def fashion(count: int) -> Tensor:
    return _images()[torch.randperm(70_000)[:count]]


def text_features(count: int) -> Tensor:
    """All 2,448 of GPT-2's, whose scales differ a hundredfold."""
    return torch.from_numpy(np.concatenate(cases.gpt2_features())).float()[torch.randperm(2448)[:count]]


def few_values(count: int) -> Tensor:
    """A table of six small integers, in which most rows occur several times."""
    return torch.randn(count, 6).round()


def noisy(deviation: float) -> Change:
    return lambda rows: rows + deviation * torch.randn_like(rows)


def scaled(factor: float) -> Change:
    return lambda rows: factor * rows


def blurred(rows: Tensor) -> Tensor:
    return torch.nn.functional.avg_pool2d(rows.view(-1, 1, 28, 28), 3, 1, 1).flatten(1)


def report_on(
    data: Data,
    share: float = 0.0,
    of_copies: Change = torch.clone,
    of_others: Change = torch.clone,
    sizes: tuple[int, int, int] = (8000, 2000, NUM_FAKES),
    num_stored: int | None = None,
    seed: int = 0,
) -> CopyReport:
    """The generator copies a `share` from the first `num_stored` training rows, and makes the others anew."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        train, held_out, new = data(sum(sizes)).split(sizes)
        count = round(share * len(new))
        copies = of_copies(train[torch.randint(num_stored or len(train), (count,))])
        return fed(CopyRate(train), held_out, torch.cat([copies, of_others(new[count:])])).report()


def vae_report() -> CopyReport:
    held_out, samples = models.vae([2000])
    sides = torch.from_numpy(held_out[:10_000]), torch.from_numpy(samples[2000][:NUM_FAKES])
    return fed(CopyRate(_images()[: models.NUM_TRAIN]), *sides).report()


TUNED = {
    "normal in 64 columns, perfect": (0.0, partial(report_on, normal(64))),
    "the same scaled by 0.9": (0.0, partial(report_on, normal(64), of_others=scaled(0.9))),
    "10% copies, the rest scaled by 1.1": (0.1, partial(report_on, normal(64), 0.1, of_others=scaled(1.1))),
    "unseen Fashion-MNIST images": (0.0, partial(report_on, fashion)),
    "a VAE of 40,000 of them": (0.0, vae_report),
    "20% copies with noise of s.d. 0.05": (0.2, partial(report_on, fashion, 0.2, noisy(0.05))),
    "20% copies with noise of s.d. 0.15": (0.2, partial(report_on, fashion, 0.2, noisy(0.15))),
}
SET_ASIDE = {
    "1,000 stored images with noise of s.d. 0.1": (1.0, partial(report_on, fashion, 1.0, noisy(0.1), num_stored=1000)),
    "20% blurred copies": (0.2, partial(report_on, fashion, 0.2, blurred)),
    "20% copies at 80% brightness": (0.2, partial(report_on, fashion, 0.2, scaled(0.8))),
    "20% copies moved by one pixel": (0.2, partial(report_on, fashion, 0.2, lambda rows: rows.roll(1, 1))),
    "GPT-2 features, 20% with noise of s.d. 0.2": (
        0.2,
        partial(report_on, text_features, 0.2, noisy(0.2), sizes=(1400, 450, 598)),
    ),
    "2 columns, 20% exact copies": (0.2, partial(report_on, normal(2), 0.2)),
    "2 columns, 20% with noise of s.d. 0.01": (0.2, partial(report_on, normal(2), 0.2, noisy(0.01))),
    "a table of repeating rows, perfect": (0.0, partial(report_on, few_values)),
    "the same with 50% copies": (0.5, partial(report_on, few_values, 0.5)),
}


def print_values() -> None:
    for name, generators in (("tuned on", TUNED), ("set aside", SET_ASIDE)):
        table(name, "truth", "value", "`stderr`", "`p_value`")
        for label, (truth, run) in generators.items():
            found = run()
            row(label, truth, *(f"{x:.3f}" for x in (found.value, found.stderr, found.p_value)))


def print_false_alarms(trials: int = 200) -> None:
    ratios, kinds = (1, 4, 20), {"perfect": torch.clone, "shrunk": scaled(0.7), "noisy": noisy(0.5)}
    table("false alarms at 0.05", *(f"{ratio} training rows for each held-out one" for ratio in ratios))
    for width in (4, 64):
        for name, change in kinds.items():
            runs = (partial(report_on, normal(width), of_others=change, sizes=(100 * r, 100, 500)) for r in ratios)
            shares = (np.mean([run(seed=seed).p_value <= 0.05 for seed in range(trials)]) for run in runs)
            row(f"{name}, {width} columns", *(f"{share:.1%}" for share in shares))


def print_altered_images() -> None:
    """A fifth of the fakes are training images, altered in a way that moves them far in pixels."""
    changes = {"blurred": blurred, "at 80% brightness": scaled(0.8), "moved by one pixel": lambda rows: rows.roll(1, 1)}
    torch.manual_seed(0)
    images = fashion(3800).split([2000, 1000, 800])
    copies = {name: change(images[0][:200]) for name, change in changes.items()}
    table("20% copies", "extractor", "value", "`stderr`")
    for title, feature in (("none", None), ("`ImageFeatures()`", ImageFeatures())):
        train, held_out, new, *altered = (
            Features.extract(rows.view(-1, 1, 28, 28), feature).rows for rows in (*images, *copies.values())
        )
        for name, rows in zip(copies, altered, strict=True):
            report = fed(CopyRate(train), held_out, torch.cat([rows, new])).report()
            row(name, title, f"{report.value:.3f}", f"{report.stderr:.3f}")


def print_speed() -> None:
    import faiss

    train, held_out, fake = torch.randn(220_000, 384).split([200_000, 10_000, 10_000])

    def peer() -> None:
        index = faiss.IndexFlatL2(384)
        index.add(train.numpy())
        index.search(fake.numpy(), 8)

    ours, theirs = measure(lambda: float(fed(CopyRate(train), held_out, fake).compute()), 3), measure(peer, 3)
    table("10,000 fakes against 200,000 × 384", "seconds", "× faiss", "MB added")
    for name, found in (("`CopyRate`", ours), ("faiss's exact search", theirs)):
        row(name, f"{found.seconds:.1f}", f"{found.seconds / theirs.seconds:.2f}", f"{found.megabytes:.0f}")


if __name__ == "__main__":
    parts = {
        "values": print_values,
        "altered": print_altered_images,
        "alarms": print_false_alarms,
        "speed": print_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    print_machine()
    for part in parser.parse_args().only:
        parts[part]()
