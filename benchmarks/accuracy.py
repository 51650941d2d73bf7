"""The frontier integral's error where the truth is known, and the honesty of its p-value and standard error."""

import numpy as np

from benchmarks import cases
from benchmarks.measuring import row, table
from torchmetrics_frontier import DivergenceFrontier, FrontierIntegral
from torchmetrics_frontier import functional as F

ESTIMATORS = ["plug-in", "krichevsky-trofimov", "laplace", "good-turing", "braess-sauer", "jackknife"]
#: Mean absolute errors of the first five estimators at k = 1,000 and n = 10,000, as published by Liu et al. at
#: github.com/langliu95/divergence-frontier-bounds.
PUBLISHED = {
    ("Zipf(1)", "Step"): [0.0428, 0.0098, 0.0498, 0.0294, 0.0314],
    ("Zipf(0)", "Dir(0.5)"): [0.0356, 0.0088, 0.0370, 0.0101, 0.0174],
    ("Zipf(2)", "Dir(1)"): [0.0140, 0.1080, 0.1817, 0.0129, 0.1135],
    ("Zipf(1)", "Zipf(1)"): [0.0397, 0.0279, 0.0227, 0.0189, 0.0266],
}
#: The mean in both coordinates and the variance of Q, against a standard normal P in two dimensions.
GAUSSIANS = [(0, 1), (0.2, 1), (1, 1), (0, 5), (4, 1)]


def distribution(name: str, k: int, rng: np.random.Generator) -> np.ndarray:
    family, _, parameter = name.rstrip(")").partition("(")
    if family == "Dir":
        return rng.dirichlet(np.full(k, float(parameter)))
    weights = np.arange(1, k + 1) ** -float(parameter) if family == "Zipf" else 0.5 + (np.arange(k) >= k // 2)
    return weights / weights.sum()


def exact(p: np.ndarray, q: np.ndarray) -> float:
    return float(F.frontier_integral_from_counts(p, q, estimator="plug-in"))


def errors_of_one_draw(p, q, n: int, rng: np.random.Generator, estimators=ESTIMATORS) -> list[float]:
    counts, truth = rng.multinomial(n, [p, q]), exact(p, q)
    return [abs(float(F.frontier_integral_from_counts(*counts, estimator=name)) - truth) for name in estimators]


def discrete_errors(real: str, fake: str, trials: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    pairs = ((distribution(real, 1000, rng), distribution(fake, 1000, rng)) for _ in range(trials))
    return np.mean([errors_of_one_draw(p, q, 10_000, rng) for p, q in pairs], 0)


def gaussian_truth(shift: float, variance: float) -> float:
    """By quadrature on a fine grid."""
    axis = np.linspace(-14, 14, 701)
    p, q = np.exp(-(axis**2) / 2), np.exp(-((axis - shift) ** 2) / (2 * variance))
    return exact(np.outer(p, p).ravel(), np.outer(q, q).ravel())


def gaussians(shift: float, variance: float, n: int, trial: int, width: int = 2) -> cases.Sides:
    real, fake = np.random.default_rng(trial).standard_normal((2, n, width))
    fake[:, :2] = shift + variance**0.5 * fake[:, :2]
    return real, fake


def continuous_error(shift: float, variance: float, trials: int, n: int = 1000, **options) -> float:
    values = [
        float(F.frontier_integral(*gaussians(shift, variance, n, trial), blur=False, **options))
        for trial in range(trials)
    ]
    return float(np.abs(np.array(values) - gaussian_truth(shift, variance)).mean())


def report(sides: cases.Sides, kind: type = FrontierIntegral, **options):
    metric = kind(**options)
    metric.update(sides[0], real=True)
    metric.update(sides[1], real=False)
    return metric.report()


def p_value(sides: cases.Sides, **options) -> float:
    """That of the frontier integral's report. The test needs neither blur nor the fits behind a standard error."""
    return report(sides, DivergenceFrontier, blur=False, lambdas=2, **options).p_value


def false_alarm_rate(trials: int, n: int, **options) -> float:
    return float(np.mean([p_value(gaussians(0, 1, n, trial, 8), **options) <= 0.05 for trial in range(trials)]))


def stderr_over_spread(shift: float, width: int, n: int, trials: int) -> float:
    reports = [report(gaussians(shift, 1, n, trial, width)) for trial in range(trials)]
    return float(np.mean([r.stderr for r in reports]) / np.std([r.value for r in reports], ddof=1))


def oracle_error(p: np.ndarray, q: np.ndarray, k: int) -> float:
    cells = F.oracle_partition(p, q, k).numpy()
    return exact(p, q) - exact(np.bincount(cells, p), np.bincount(cells, q))


def label_error(real: str, fake: str, trials: int) -> float:
    """Of the default metric on the labels themselves, in the setting of `discrete_errors`."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(trials):
        p, q = distribution(real, 1000, rng), distribution(fake, 1000, rng)
        labels = (np.repeat(np.arange(1000), counts) for counts in rng.multinomial(10_000, [p, q]))
        errors.append(abs(float(F.frontier_integral(*labels)) - exact(p, q)))
    return float(np.mean(errors))


def main() -> None:
    table("P, Q", *ESTIMATORS, "from labels", "largest gap to the published errors", "jackknife / best published")
    for pair, published in PUBLISHED.items():
        errors = discrete_errors(*pair, trials=100)
        gap, ratio = np.abs(errors[:5] - published).max(), errors[5] / min(published)
        row(
            ", ".join(pair),
            *(f"{error:.4f}" for error in [*errors, label_error(*pair, trials=100), gap]),
            f"{ratio:.2f}",
        )

    table("Q", "true FI", "plug-in", "krichevsky-trofimov", "jackknife", "sharp")
    for shift, variance in GAUSSIANS:
        errors = [
            continuous_error(shift, variance, 100, estimator=ESTIMATORS[i], quantizer="kmeans") for i in (0, 1, 5)
        ]
        errors.append(continuous_error(shift, variance, 100))
        row(f"N({shift}, {variance})", *(f"{x:.4f}" for x in (gaussian_truth(shift, variance), *errors)))

    print(f"\nShare of p-values at most 0.05 where P = Q, in 500 trials: {false_alarm_rate(500, 200):.3f}")
    table("shift", "width", "n", "mean stderr / spread of the value")
    for case in ((0.3, 2, 1000), (1, 2, 1000), (0.5, 16, 1000), (1, 64, 1000), (0.5, 16, 5000)):
        row(*case, f"{stderr_over_spread(*case, trials=50):.2f}")

    if cases.GPT2_FEATURES:
        print_gpt2_table()


def print_gpt2_table() -> None:
    features = cases.gpt2_features()
    table("GPT-2 features, 20 seeds", "mean", "s.d.")
    for name, function, options in [
        ("MAUVE", F.mauve, {}),
        ("MAUVE, one run", F.mauve, {"num_runs": 1}),
        ("MAUVE*", F.mauve, {"estimator": "krichevsky-trofimov"}),
        ("FI", F.frontier_integral, {}),
        ("sharp FI", F.frontier_integral, {"blur": False}),
        ("FI on k-means cells", F.frontier_integral, {"quantizer": "kmeans"}),
    ]:
        values = [float(function(*features, seed=seed, **options)) for seed in range(20)]
        row(name, f"{np.mean(values):.4f}", f"{np.std(values, ddof=1):.4f}")


if __name__ == "__main__":
    main()
