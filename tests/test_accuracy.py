"""Quick, seeded versions of the studies in `benchmarks/`, and the theory against simulation."""

import numpy as np
import pytest

from benchmarks import accuracy, cases
from tests.kinds import SHARP, normal
from torchmetrics_frontier import functional as F


@pytest.mark.parametrize("pair", accuracy.PUBLISHED)
def test_published_errors_are_reproduced_and_beaten(pair):
    *others, ours = accuracy.discrete_errors(*pair, trials=100)
    assert others == pytest.approx(accuracy.PUBLISHED[pair], abs=0.003)
    assert ours <= 0.65 * min(accuracy.PUBLISHED[pair])


@pytest.mark.parametrize(("shift", "variance"), accuracy.GAUSSIANS)
def test_error_on_gaussians(shift, variance):
    error = accuracy.continuous_error(shift, variance, trials=20)
    assert error <= (0.003 if (shift, variance) == (0, 1) else 0.025)


@pytest.mark.parametrize("quantizer", ["auto", "kmeans"])
def test_p_values_are_uniform_where_the_sides_are_equal(quantizer):
    assert 0.02 <= accuracy.false_alarm_rate(trials=500, n=60, num_runs=1, quantizer=quantizer) <= 0.08


@pytest.mark.parametrize("width", [2, 16])
def test_standard_error_matches_the_spread(width):
    assert 0.75 <= accuracy.stderr_over_spread(0.7, width=width, n=500, trials=80) <= 1.5


def test_embeddings_give_the_value_that_their_mode_weights_imply():
    assert F.frontier_integral(*cases.embeddings(20_000, 256), blur=False) == pytest.approx(0.105, abs=0.015)


@pytest.mark.parametrize("width", [8, 200])
def test_fine_structure_within_far_apart_clusters_is_seen(width):
    real, fake = normal(2, 2000, width)
    fake[:, 1] += 12
    real[::2, 0] += 1e5
    fake[::2, 0] += 1e5
    assert SHARP.expected(real, fake) > 0.95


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


def test_the_suggested_number_of_cells_is_near_the_best():
    k = F.suggested_num_clusters(1000)
    errors = [accuracy.continuous_error(0, 5, 10, quantizer="kmeans", num_clusters=c) for c in (k // 16, k, 8 * k)]
    assert errors[1] == min(errors)


def test_oracle_partition_errs_by_less_than_one_over_k():
    p, q = np.random.default_rng(0).dirichlet(np.full(5000, 0.5), 2)
    scaled_errors = [k * accuracy.oracle_error(p, q, k) for k in (4, 8, 16, 32, 64)]
    assert all(0 <= error <= 1 for error in scaled_errors)
    assert scaled_errors == sorted(scaled_errors, reverse=True)
