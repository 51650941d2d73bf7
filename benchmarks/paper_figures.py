"""Redraws the experiments of Liu et al. 2021 with this package, into docs/figures/."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import accuracy, cases
from torchmetrics_frontier import functional as F

SIZES = [300, 1000, 3000, 10_000, 30_000, 100_000]
SUPPORTS = [10, 30, 100, 300, 1000, 3000, 10_000]
TAILS = [0, 0.5, 1, 1.5, 2]


def sweep(ax, values, setting, trials: int, xlabel: str, title: str) -> None:
    """The estimators' errors and both bounds. `setting(value, rng)` gives P, Q and n."""
    rng, means = np.random.default_rng(0), []
    for value in values:
        draws = []
        for _ in range(trials):
            p, q, n = setting(value, rng)
            bounds = F.distribution_error_bound(p, q, n), F.plug_in_error_bound(n, len(p))
            draws.append([*accuracy.errors_of_one_draw(p, q, n, rng), *bounds])
        means.append(np.mean(draws, 0))
    labels = [*accuracy.ESTIMATORS, "distribution-dependent bound", "distribution-free bound"]
    styles = [{"marker": "."}] * 5 + [{"color": "black", "marker": "o"}]
    styles += [{"color": "grey", "linestyle": style} for style in ("--", ":")]
    for column, label, style in zip(np.transpose(means), labels, styles, strict=True):
        ax.plot(values, column, label=label, **style)
    ax.set(xlabel=xlabel, title=title, yscale="log", xscale="log" if values[0] else "linear")


def finish(figure, axes, path: Path) -> None:
    for ax in np.atleast_2d(axes)[:, 0]:
        ax.set_ylabel("Mean absolute error")
    figure.legend(*axes.flat[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=70)


def synthetic(folder: Path, trials: int) -> None:
    figure, axes = plt.subplots(3, 4, figsize=(14, 10), layout="constrained")
    for column, (real, fake), tail_real in zip(
        axes.T, accuracy.PUBLISHED, ("Step", "Dir(0.5)", "Zipf(1)", "Zipf(2)"), strict=True
    ):

        def pair(k, rng, real=real, fake=fake):
            return accuracy.distribution(real, k, rng), accuracy.distribution(fake, k, rng)

        def by_tail(r, rng, real=tail_real):
            return *pair(1000, rng, real, f"Zipf({r})"), 10_000

        sweep(column[0], SIZES, lambda n, rng: (*pair(1000, rng), n), trials, "n (k = 1,000)", f"{real}, {fake}")
        sweep(column[1], SUPPORTS, lambda k, rng: (*pair(k, rng), 20_000), trials, "k (n = 20,000)", f"{real}, {fake}")
        sweep(column[2], TAILS, by_tail, trials, "r (k = 1,000, n = 10,000)", f"{tail_real}, Zipf(r)")
    finish(figure, axes, folder / "synthetic.png")


def real_data(folder: Path, trials: int) -> None:
    """As in the paper, the quantized samples are taken as the truth, and smaller samples are drawn from them."""
    figure, axes = plt.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
    inputs = ("Fashion-MNIST", cases.dropped_classes(25_000), 1024), ("GPT-2 features", cases.gpt2_features(), 128)
    for (left, middle, right), (name, sides, most) in zip(axes, inputs, strict=True):
        reports = {
            k: accuracy.report(sides, quantizer="kmeans", num_clusters=k, num_runs=1)
            for k in (most >> i for i in range(5, -1, -1))
        }
        truths = {k: [np.array(c) / sum(c) for c in (r.real_counts, r.fake_counts)] for k, r in reports.items()}
        finest = truths[most]
        sweep(left, SIZES, lambda n, _, truth=finest: (*truth, n), trials, f"n (k = {most})", name)
        sweep(middle, list(truths), lambda k, _, truths=truths: (*truths[k], 1000), trials, "k (n = 1,000)", name)
        sizes = [n for n in (150, 300, 600, 1200, 5000, 20_000) if n <= len(sides[0])]
        for root in (2, 3, 4, 5):
            values = [F.frontier_integral(*(s[:n] for s in sides), **plug_in_options(n, root)) for n in sizes]
            right.plot(sizes, values, marker=".", label=f"plug-in, r = {root}")
        values = [F.frontier_integral(*(s[:n] for s in sides), quantizer="kmeans") for n in sizes]
        right.plot(sizes, values, "ko-", label="default")
        right.set(xscale="log", xlabel="n", ylabel="Estimate of FI", title=f"{name}, k = 5·n^(1/r)")
        right.minorticks_off()
        right.set_xticks(sizes, sizes)
        right.set_ylim(0, 1.3 * right.get_ylim()[1])  # room for the legend
        right.legend(ncols=2, fontsize="small", loc="upper right")
    finish(figure, axes, folder / "real_data.png")


def plug_in_options(n: int, root: int) -> dict:
    return {"num_clusters": round(5 * n ** (1 / root)), "estimator": "plug-in", "num_runs": 1, "quantizer": "kmeans"}


def quantization(folder: Path, trials: int) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
    for ax, (shift, variance) in zip(axes, ((1, 1), (0, 5)), strict=False):
        for root in (2, 3, 4, 5):
            errors = [accuracy.continuous_error(shift, variance, trials, n, **plug_in_options(n, root)) for n in SIZES]
            ax.loglog(SIZES, errors, marker=".", label=f"plug-in, k = 5·n^(1/{root})")
        errors = [accuracy.continuous_error(shift, variance, trials, n, quantizer="kmeans") for n in SIZES]
        ax.loglog(SIZES, errors, "ko-", label="default")
        ax.set(xlabel="n", title=f"N(0, 1) against N({shift}, {variance}) in two dimensions")
    p, q = np.random.default_rng(0).dirichlet(np.full(10_000, 0.5), 2)
    cells = 2 ** np.arange(2, 9)
    axes[2].loglog(cells, [accuracy.oracle_error(p, q, k) for k in cells], marker=".", label="oracle partition")
    axes[2].loglog(cells, 1 / cells, color="grey", linestyle="--", label="1/k")
    axes[2].set(xlabel="k", ylabel="Quantization error", title="Two draws of Dir(0.5) on 10,000 points")
    axes[2].legend()
    finish(figure, axes, folder / "quantization.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="for counts; a fifth as many for k-means")
    parser.add_argument("--output", type=Path, default=Path("docs/figures"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    synthetic(options.output, options.trials)
    if cases.GPT2_FEATURES:
        real_data(options.output, options.trials)
    quantization(options.output, max(1, options.trials // 5))
