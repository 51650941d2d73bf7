"""The bounds and rates against simulated errors."""

import numpy as np
import pytest

from benchmarks import accuracy
from torchmetrics_frontier import functional as F


def test_bounds_hold_and_are_ordered():
    rng, n, k = np.random.default_rng(0), 2000, 100
    p, q = accuracy.distribution("Zipf(1)", k, rng), accuracy.distribution("Dir(0.5)", k, rng)
    errors = [accuracy.errors_of_one_draw(p, q, n, rng, ["plug-in"])[0] for _ in range(50)]
    assert np.mean(errors) < F.distribution_error_bound(p, q, n) < F.plug_in_error_bound(n, k)
    assert max(errors) < F.high_probability_error_bound(n, k, 0.1) < F.high_probability_error_bound(n, k, 0.01)


def test_one_sample_moves_the_estimate_no_more_than_the_high_probability_bound_assumes():
    n = 1000
    change = 1 - float(F.frontier_integral_from_counts([n - 1, 1], [0, n], estimator="plug-in"))
    assert 0.8 < change / ((1 + np.log(n)) / n) <= 1


@pytest.mark.parametrize(
    ("estimator", "rate"),
    [("plug-in", F.plug_in_error_rate), (0.5, lambda n, k: F.add_constant_error_rate(n, k, 0.5))],
)
def test_rates_bound_the_simulated_error_with_one_constant(estimator, rate):
    """The worse of a far and a perfect model keeps pace with the rate, over a hundredfold range of n and k."""
    rng, ratios = np.random.default_rng(0), []
    for n, k in ((100, 100), (1000, 1000), (10_000, 10_000), (1000, 100), (10_000, 1000)):
        p, q = accuracy.distribution("Zipf(0)", k, rng), accuracy.distribution("Zipf(2)", k, rng)
        pairs = [(p, q), (p, p)]
        errors = [[accuracy.errors_of_one_draw(*pair, n, rng, [estimator])[0] for pair in pairs] for _ in range(20)]
        ratios.append(np.mean(errors, 0).max() / rate(n, k))
    assert max(ratios) < 0.1
    assert max(ratios) < 6 * min(ratios)


@pytest.mark.parametrize("smallest", [0.2, 0.01])
def test_the_frontiers_rate_bounds_its_simulated_error(smallest):
    rng, n, k = np.random.default_rng(0), 10_000, 100
    p, q = accuracy.distribution("Zipf(0)", k, rng), accuracy.distribution("Zipf(2)", k, rng)
    truth, estimate = (
        F.divergence_frontier_from_counts(*counts, estimator="plug-in", lambdas=[smallest, 1 - smallest])
        for counts in ((p, q), rng.multinomial(n, [p, q]))
    )
    error = sum((ours - true).abs() for ours, true in zip(estimate[:2], truth[:2], strict=True)).max()
    assert 1e-4 < error / F.frontier_error_rate(n, k, smallest) < 1e-2


def test_oracle_partition_errs_by_less_than_one_over_k():
    p, q = np.random.default_rng(0).dirichlet(np.full(5000, 0.5), 2)
    scaled_errors = [k * accuracy.oracle_error(p, q, k) for k in (4, 8, 16, 32, 64)]
    assert all(0 <= error <= 1 for error in scaled_errors)
    assert scaled_errors == sorted(scaled_errors, reverse=True)
