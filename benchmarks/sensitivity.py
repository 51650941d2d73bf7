"""How much of a true difference the default frontier integral finds, and how little where there is none."""

import argparse
from collections.abc import Callable

import numpy as np

from benchmarks import blurred_truths, cases, known_truths, models
from benchmarks.accuracy import p_value, report
from benchmarks.measuring import row, table, timed
from benchmarks.peers import PEERS
from benchmarks.two_sample_tasks import TASKS
from torchmetrics_frontier.functional import frontier_integral

ROWS = 5000


def sharp_report(sides: cases.Sides):
    return report(sides, blur=False)


def print_shares(title: str, problems: dict[str, known_truths.Problem], with_peers: bool, draws: int = 3) -> None:
    """The peers get the first draw."""
    peers, shares, times = PEERS if with_peers else {}, [], []
    table(title, "truth", "sharp", "k-means", *peers, "most standard errors above the truth")
    for name, problem in problems.items():
        truth, samples = problem.truth(100_000), [problem.sides(ROWS, seed) for seed in range(draws)]
        reports, seconds = zip(*(timed(sharp_report, sides) for sides in samples), strict=True)
        by_peers = [timed(peer, *samples[0]) for peer in peers.values()]
        values = [*np.mean([(r.value, r.coarse) for r in reports], 0), *(value for value, _ in by_peers)]
        times.append([np.median(seconds), *(seconds for _, seconds in by_peers)])
        shares.append(np.array(values) / truth)
        excess = max((r.value - truth) / r.stderr for r in reports)
        row(name, *(f"{value:.3f}" for value in (truth, *values)), f"{excess:.1f}")
    row("mean share (lowest)", "", *(f"{s.mean():.0%} ({s.min():.0%})" for s in np.transpose(shares)), "")
    ours, *theirs = (f"{seconds:.2f}" for seconds in np.mean(times, 0))
    row("mean seconds", "", ours, "", *theirs, "")


def print_blurred_shares(title: str, problems: dict[str, blurred_truths.BlurredProblem], draws: int = 3) -> None:
    table(title, "truth", "value", "most standard errors above the truth")
    shares = []
    for name, problem in problems.items():
        truth, reports = problem.truth(30_000), [report(problem.sides(ROWS, seed)) for seed in range(draws)]
        value, excess = np.mean([r.value for r in reports]), max((r.value - truth) / r.stderr for r in reports)
        shares.append(value / truth)
        row(name, f"{truth:.3f}", f"{value:.3f}", f"{excess:.1f}")
    row("mean share (lowest)", "", f"{np.mean(shares):.0%} ({min(shares):.0%})", "")


def under_blur() -> None:
    print_blurred_shares("384 columns, 20 modes", blurred_truths.mixtures())
    print_blurred_shares("160 columns, 60 modes", blurred_truths.mixtures(160, 60, seed=5))
    print_blurred_shares("set aside", blurred_truths.set_aside())


def mixtures() -> None:
    print_shares("384 columns, 20 modes", known_truths.mixtures(), with_peers=True)


def more_modes() -> None:
    problems = known_truths.mixtures(128, 50, seed=3)
    print_shares("128 columns, 50 modes", problems, with_peers=False)
    print_shares("the same, warped", {name: known_truths.warped(p) for name, p in problems.items()}, with_peers=False)


def other_kinds() -> None:
    lopsided, striped = known_truths.tilted_images().items()
    print_shares("other kinds", known_truths.other_kinds() | dict([lopsided]), with_peers=True)
    print_shares("set aside", known_truths.set_aside() | dict([striped]), with_peers=True)


def real_data() -> None:
    held_out, pools = models.flow((500, 2000))
    inputs = {f"a flow after {steps:,} steps": (held_out[:ROWS], pool[:ROWS]) for steps, pool in pools.items()}
    inputs["three classes dropped"] = cases.dropped_classes(ROWS)
    if cases.GPT2_FEATURES:
        inputs["GPT-2 features"] = cases.gpt2_features()
    table("real data", "value", "sharp", "k-means", *PEERS)
    for name, sides in inputs.items():
        ours = report(sides)
        values = ours.value, ours.sharp, ours.coarse, *(peer(*sides) for peer in PEERS.values())
        row(name, *(f"{value:.3f}" for value in values))


def perfect_models() -> dict[str, Callable[[np.random.Generator], np.ndarray]]:
    """Each draws the rows of both sides together."""
    mixture, zipf = known_truths.mixtures()["blur"], 1 / np.arange(1, 50_001)
    return {
        "the mixture, 5,000 × 384": lambda rng: mixture.show(mixture.draw_real(2 * ROWS, rng)),
        "Cauchy, 2,000 × 50": lambda rng: rng.standard_cauchy((4000, 50)),
        "bits set in 1%, 2,000 × 500": lambda rng: 1.0 * (rng.random((4000, 500)) < 0.01),
        "normal, 200 × 1,000": lambda rng: rng.standard_normal((400, 1000)),
        "normal, 2,000 × 2,048": lambda rng: rng.standard_normal((4000, 2048)),
        "5,000 labels of Zipf(1) over 50,000": lambda rng: rng.choice(len(zipf), 2 * ROWS, p=zipf / zipf.sum()),
        "5,000 labels, even over 50,000": lambda rng: rng.integers(50_000, size=2 * ROWS),
    }


def perfect(draws: int = 10) -> None:
    images = cases.fashion_mnist()[0]
    sources = perfect_models() | {"Fashion-MNIST, 2,000 × 784": lambda rng: rng.choice(images, 4000, False)}
    if cases.GPT2_FEATURES:
        sources["GPT-2 features of human texts, 612 × 768"] = lambda rng: rng.permutation(cases.gpt2_features()[0])
    table("perfect model, rows a side", "mean", f"highest of {draws}")
    for name, draw in sources.items():
        values = [float(frontier_integral(*np.split(draw(np.random.default_rng(s)), 2))) for s in range(draws)]
        row(name, f"{np.mean(values):.4f}", f"{max(values):.4f}")


def rejections(task: Callable, trials: int, differs: bool, **options) -> float:
    n, generators = TASKS[task][0], map(np.random.default_rng, range(trials))
    tests = [p_value((task(n, rng, False), task(n, rng, differs)), **options) for rng in generators]
    return float(np.mean(np.array(tests) <= 0.05))


def power(trials: int = 100) -> None:
    table("task", "rows a side", "best published", "default", "k-means", "false alarms")
    for task, (n, published) in TASKS.items():
        found = rejections(task, trials, True), rejections(task, trials, True, quantizer="kmeans")
        row(task.__name__, n, published, *found, rejections(task, trials, False))


def spread(trials: int = 40) -> None:
    mixtures, others = known_truths.mixtures(), known_truths.other_kinds()
    problems = {name: (mixtures[name], 1000) for name in ("temperature", "narrow columns", "modes drift")}
    problems |= {name: (problem, 1000) for name, problem in known_truths.hard_to_learn().items()}
    problems |= {
        name: (others[name], 2000) for name in ("sticky bits, 100 columns", "curved surface in 200 dimensions")
    }
    table("problem", "rows a side", "mean stderr / spread of the value")
    for name, (problem, n) in problems.items():
        reports = [report(problem.sides(n, seed)) for seed in range(trials)]
        ratio = np.mean([r.stderr for r in reports]) / np.std([r.value for r in reports], ddof=1)
        row(name, f"{n:,}", f"{ratio:.2f}")


if __name__ == "__main__":
    steps = under_blur, mixtures, more_modes, other_kinds, real_data, perfect, power, spread
    parts = {part.__name__: part for part in steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--no-peers", action="store_true", help="leave out the peers, which take most of the time")
    options = parser.parse_args()
    if options.no_peers:
        PEERS.clear()
    for name in options.parts or parts:
        parts[name]()
