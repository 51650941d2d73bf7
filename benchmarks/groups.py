"""Rows that belong together, and sides of different precision: perfect models, the tests' levels, and known truths."""

import argparse
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from scipy.signal import lfilter
from sklearn.datasets import load_digits
from torch import Tensor

from benchmarks import cases
from benchmarks.measuring import print_machine, row, table
from torchmetrics_frontier import Features, FrontierIntegral, FrontierWarning, compare

WIDTH = 64
#: The sharp FI of standard normal rows against those shifted by one unit in all.
SHIFT, TRUTH = 1 / math.sqrt(WIDTH), 0.151


class Side(NamedTuple):
    rows: Tensor
    condition: Tensor | None = None
    group: Tensor | None = None


Case = Callable[[], tuple[Side, Side]]


def fed(real: Side, fake: Side, **options: Any) -> FrontierIntegral:
    metric = FrontierIntegral(**options)
    metric.update(real.rows, True, real.condition, real.group)
    metric.update(fake.rows, False, fake.condition, fake.group)
    return metric


def normal(n: int) -> Side:
    return Side(torch.randn(n, WIDTH))


def clips(sizes: Tensor, correlation: float, first_id: int = 0, centres: Tensor | None = None) -> Side:
    """Standard normal rows, in groups of these `sizes`."""
    group = torch.arange(len(sizes)).repeat_interleave(sizes)
    centres = torch.randn(len(sizes), WIDTH) if centres is None else centres
    rows = correlation**0.5 * centres[group] + (1 - correlation) ** 0.5 * torch.randn(len(group), WIDTH)
    return Side(rows, group=group + first_id)


def even(count: int, size: int) -> Tensor:
    return torch.full((count,), size)


def uneven(count: int) -> Tensor:
    """From 2 to 50 rows, most of them small."""
    return (2 * 25 ** torch.rand(count) ** 2).long()


def without_ids(case: Case) -> Case:
    return lambda: tuple(side._replace(group=None) for side in case())


def apart(sizes: Callable[[], Tensor], correlation: float) -> Case:
    return lambda: (clips(sizes(), correlation), clips(sizes(), correlation, 10**6))


def prompts(count: int, references: int, answers: int, correlation: float) -> Case:
    def draw() -> tuple[Side, Side]:
        centres = torch.randn(count, WIDTH)
        return tuple(clips(even(count, size), correlation, 0, centres) for size in (references, answers))

    return draw


def repeated(times: int, noise: float = 0.0) -> Case:
    return lambda: (Side(torch.randn(2000 // times, WIDTH).repeat(times, 1) + noise * normal(2000).rows), normal(2000))


def captions() -> tuple[Side, Side]:
    def images(topics: Tensor) -> Tensor:
        return topics.repeat(1, 4) + torch.randn(len(topics), WIDTH)

    # Five captions describe one topic, from which the real image and all five generated ones are drawn.
    topics = torch.randn(1000, WIDTH // 4)
    texts = topics.repeat(5, 1) + 0.5 * torch.randn(5000, WIDTH // 4)
    posterior = 0.8 * texts + 0.2**0.5 * torch.randn_like(texts)
    return Side(images(topics).repeat(5, 1), texts), Side(images(posterior), texts)


def restorations(times: int, shift: float = 0.0, repeats_inputs: bool = True) -> Case:
    def draw() -> tuple[Side, Side]:
        clean = torch.randn(2000, WIDTH)
        inputs = clean.repeat(times, 1)
        return Side(inputs if repeats_inputs else clean), Side(0.96 * inputs + 0.28 * torch.randn_like(inputs) + shift)

    return draw


def windows() -> tuple[Side, Side]:
    def side(first_id: int) -> Side:
        series = torch.from_numpy(lfilter([0.3], [1, -0.95], torch.randn(100, 200).numpy())[:, 140:]).float()
        return Side(series.unfold(1, 32, 1).flatten(0, 1), group=torch.arange(100).repeat_interleave(29) + first_id)

    return side(0), side(100)


def table_of_two_precisions() -> tuple[Side, Side]:
    real, fake = torch.randn(2, 2000, 8, dtype=torch.float64)
    for rows in (real, fake):
        rows[torch.rand(2000) < 0.9, 0] = 0.19
    return Side(real), Side(fake.float())


def digits(change: Callable[[Tensor], Tensor], mean: float = 0.3, deviation: float = 0.37) -> Case:
    def draw() -> tuple[Side, Side]:
        rows = (torch.from_numpy(load_digits().data).float() / 16 - mean) / deviation
        real, fake = rows[torch.randperm(len(rows))].chunk(2)
        return Side(real), Side(change(fake))

    return draw


def bootstrapped() -> tuple[Side, Side]:
    return tuple(Side(torch.randn(2000, WIDTH)[torch.randint(2000, (2000,))]) for _ in range(2))


PERFECT: dict[str, Case] = {
    "each real row twice": repeated(2),
    "five times": repeated(5),
    "five times, with noise of 1e-6": repeated(5, 1e-6),
    "1,000 images of five captions each": captions,
    "four restorations of each input": restorations(4),
    "200 clips of 10 frames, with ids": apart(lambda: even(200, 10), 0.9),
    "the same without ids": without_ids(apart(lambda: even(200, 10), 0.9)),
    "sliding windows of 100 series, with ids": windows,
    "both sides resampled with replacement": bootstrapped,
    "float64 against float32, with a column that is mostly 0.19": table_of_two_precisions,
    "normalized digits against those in bfloat16": digits(Tensor.bfloat16),
    "in float16": digits(Tensor.half),
    "digits against those with a floor of 1e-12": digits(lambda rows: rows.clamp(min=1e-12), 0, 1),
}
GROUPED: dict[str, Case] = {
    "500 groups of 2, correlation 0.9": apart(lambda: even(500, 2), 0.9),
    "100 of 10, 0.5": apart(lambda: even(100, 10), 0.5),
    "40 of 50, 0.7": apart(lambda: even(40, 50), 0.7),
    "150 of 2 to 50, 0.7": apart(lambda: uneven(150), 0.7),
    "100 of 10, 0.6, against single rows": lambda: (clips(even(100, 10), 0.6), normal(1000)),
    "300 prompts with one reference and four answers, 0.6": prompts(300, 1, 4, 0.6),
    "300 pairs, 0.7": prompts(300, 1, 1, 0.7),
    "each real row five times, without ids": lambda: (Side(normal(200).rows.repeat(5, 1)), normal(1000)),
}


def shifted(sides: tuple[Side, Side], shift: float = SHIFT) -> tuple[Side, Side]:
    return sides[0], sides[1]._replace(rows=sides[1].rows + shift)


def draws(case: Case, count: int) -> list[tuple[Side, Side]]:
    found = []
    for seed in range(count):
        torch.manual_seed(seed)
        found.append(case())
    return found


def sharp(sides: tuple[Side, Side]) -> float:
    return float(fed(*sides, blur=False).compute())


def perfect_models(trials: int) -> None:
    table("perfect model", "value", "sharp")
    for name, case in PERFECT.items():
        values = np.mean([[float(fed(*sides).compute()), sharp(sides)] for sides in draws(case, 10)], 0)
        row(name, *(f"{value:.4f}" for value in values))


def false_alarms(trials: int) -> None:
    table("groups", "`p_value` at most 0.05")
    with mock.patch("torchmetrics_frontier.two_sample.uncertainty._MOST_REFITS", 1):  # they take no part in the test
        for name, case in GROUPED.items():
            p_values = np.array([fed(*sides, blur=False).report().p_value for sides in draws(case, trials)])
            row(name, f"{(p_values <= 0.05).mean():.1%}")


def errors(trials: int) -> None:
    table("groups", "equal models told apart", "`stderr` over the spread")
    for name, case in GROUPED.items():
        if "pairs" in name:  # with one answer to each prompt, it is the usual case of shared latents
            continue
        p_values, values, stderrs = [], [], []
        for real, fake in draws(case, trials):
            # The second model is as good, and is tied to the real rows in the same way.
            other = case()[1] if "prompts" not in name else fake._replace(rows=_other_answers(fake))
            models = {"a": Features(fake.rows + 1.5 * SHIFT, group=fake.group)}
            models["b"] = Features(other.rows + 1.5 * SHIFT, group=other.group)
            with mock.patch("torchmetrics_frontier.two_sample.findings._test", return_value=1.0):
                found = compare(Features(real.rows, group=real.group), models)
            p_values.append(found.difference("a", "b").p_value)
            values.append(found.reports["a"]["fi"].value)
            stderrs.append(found.reports["a"]["fi"].stderr)
        row(name, f"{np.mean(np.array(p_values) <= 0.05):.1%}", f"{np.mean(stderrs) / np.std(values, ddof=1):.2f}")


def _other_answers(answers: Side, correlation: float = 0.6) -> Tensor:
    """New ones, from a draw of what the prompts were, given these four for each."""
    precision = 1 + 4 * correlation / (1 - correlation)
    means = answers.rows.view(-1, 4, WIDTH).sum(1) * correlation**0.5 / (1 - correlation) / precision
    return clips(even(len(means), 4), correlation, 0, means + torch.randn_like(means) / precision**0.5).rows


def truths(trials: int) -> None:
    faults = {"a shift": lambda rows: rows + SHIFT, "a spread of 0.9": lambda rows: 0.9 * rows}
    kinds: dict[str, Case] = {
        "500 groups of 5, correlation 0.99": apart(lambda: even(500, 5), 0.99),
        "0.8": apart(lambda: even(500, 5), 0.8),
        "0.3": apart(lambda: even(500, 5), 0.3),
        "500 real groups of 5, 0.99, against single rows": lambda: (clips(even(500, 5), 0.99), normal(500)),
    }

    def mean(sides: list[tuple[Side, Side]], fault: Callable[[Tensor], Tensor]) -> str:
        return f"{np.mean([sharp((real, fake._replace(rows=fault(fake.rows)))) for real, fake in sides]):.3f}"

    table("rows", *(heading for name in faults for heading in (name, "one row of each group")))
    for name, case in kinds.items():
        sides = draws(case, 20)
        thinned = [tuple(Side(side.rows[:: len(side.rows) // 500]) for side in both) for both in sides]
        row(name, *(mean(rows, fault) for fault in faults.values() for rows in (sides, thinned)))
    independent = draws(lambda: (normal(2000), normal(2000)), 20)
    for name, times in (("2,000 restorations, without ids", 1), ("four of each input", 4)):
        sides = draws(restorations(times), 20)
        row(name, *(mean(rows, fault) for fault in faults.values() for rows in (sides, independent)))


def collapse(trials: int) -> None:
    table("copies of each generated row", "value", "sharp")
    torch.manual_seed(0)
    for times in (1, 2, 3, 6, 9, 10, 12, 30):
        sides = normal(3600), Side(torch.randn(3600 // times, WIDTH).repeat(times, 1))
        row(times, f"{fed(*sides).compute():.3f}", f"{sharp(sides):.3f}")


def paired_power(trials: int) -> None:
    table("shift between the answers to 300 prompts", "with ids", "without", "signs flipped on the mean difference")
    for shift in (0.02, 0.03):
        found = []
        for real, fake in (shifted(sides, shift) for sides in draws(prompts(300, 1, 1, 0.7), trials // 2)):
            gaps, signs = real.rows - fake.rows, torch.randn(1000, len(real.rows)).sign()
            of_signs = ((signs @ gaps).norm(dim=1) >= gaps.sum(0).norm()).float().mean()
            bare = [side._replace(group=None) for side in (real, fake)]
            found.append([*(fed(*sides, blur=False).report().p_value for sides in ((real, fake), bare)), of_signs])
        row(shift, *(f"{share:.0%}" for share in (np.array(found) <= 0.05).mean(0)))


def real_data(trials: int) -> None:
    """None of these was used for tuning."""
    images = torch.from_numpy(cases.fashion_mnist()[0]).view(-1, 28, 28)

    def patches(chosen: Tensor) -> Side:
        rows = images[chosen].unfold(1, 20, 4).unfold(2, 20, 4).reshape(-1, 400)
        return Side(rows, group=chosen.repeat_interleave(9))

    def of_patches() -> tuple[Side, Side]:
        return tuple(map(patches, torch.randperm(len(images))[:1000].chunk(2)))

    def oversampled() -> tuple[Side, Side]:
        real, fake = images[torch.randperm(len(images))[:4000]].split([1000, 3000])
        return Side(real.repeat_interleave(torch.randint(1, 6, (1000,)), 0)), Side(fake)

    table("perfect model", "value", "sharp", "draws with a warning")
    named = {"Fashion-MNIST, each real image one to five times": oversampled, "nine crops of each image": of_patches}
    for name, case in (named | {"the same without ids": without_ids(of_patches)}).items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FrontierWarning)
            values = np.mean([[float(fed(*sides).compute()), sharp(sides)] for sides in draws(case, 5)], 0)
        row(name, *(f"{value:.4f}" for value in values), f"{len(caught) // 2} of 5")
    if cases.GPT2_FEATURES:
        table("WikiText, continued by people and by GPT-2 XL", "value", "sharp", "coarse")
        human, model = map(torch.from_numpy, cases.gpt2_features())
        for name, ids in (("without ids", None), ("with the prompts as ids", torch.arange(len(human)))):
            report = fed(Side(human, group=ids), Side(model, group=ids)).report()
            row(name, f"{report.value:.4f} ± {report.stderr:.4f}", f"{report.sharp:.4f}", f"{report.coarse:.4f}")


PARTS = {
    part.__name__: part for part in (perfect_models, false_alarms, errors, truths, collapse, paired_power, real_data)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    print_machine()
    for part in options.parts:
        PARTS[part](options.trials)
