"""The bounds and rates against simulated errors."""

from functools import partial

import numpy as np
import pytest

from benchmarks import accuracy
from torchmetrics_frontier import functional as F
from torchmetrics_frontier.estimation.regularity import Regular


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


def le_cam(t):
    return (t - 1) ** 2 / (t + 1)


DIVERGENCES = [("frontier-integral", 0), ("jensen-shannon", 0), ("kl", 0.5), ("kl", 0.02), ("chi2", 0.3), (le_cam, 0)]


def value_of(divergence, interpolation, p, q, estimator="plug-in"):
    if divergence == "frontier-integral":
        return float(F.frontier_integral_from_counts(p, q, estimator=estimator))
    return float(F.f_divergence_from_counts(p, q, divergence, interpolation=interpolation, estimator=estimator))


@pytest.mark.parametrize(("divergence", "interpolation"), DIVERGENCES)
@pytest.mark.parametrize(
    "pair", [("Zipf(1)", "Step"), ("Zipf(0)", "Dir(0.5)"), ("Zipf(2)", "Dir(1)"), ("Zipf(1)",) * 2]
)
def test_each_bound_lies_above_the_simulated_error(divergence, interpolation, pair):
    rng, k, chosen = np.random.default_rng(0), 100, {"divergence": divergence, "interpolation": interpolation}
    p, q = (accuracy.distribution(name, k, rng) for name in pair)
    value = partial(value_of, divergence, interpolation)
    for n in (30, 3000, 3_000_000):
        draws = [rng.multinomial(n, [p, q]) for _ in range(20)]
        plug_in, add_b = (np.abs([value(*draw, way) - value(p, q) for draw in draws]) for way in ("plug-in", 0.5))
        assert plug_in.mean() < F.distribution_error_bound(p, q, n, **chosen) < F.plug_in_error_bound(n, k, **chosen)
        assert plug_in.max() < F.high_probability_error_bound(n, k, 0.05, **chosen)
        assert add_b.mean() < F.add_constant_error_bound(n, k, 0.5, **chosen)
    for cells in (2, 5, 16):
        partition = F.oracle_partition(p, q, cells, **chosen)
        lost = value(p, q) - value(*(np.bincount(partition, side, cells) for side in (p, q)))
        assert -1e-12 < lost < F.quantization_error_bound(cells, **chosen)


@pytest.mark.parametrize(("divergence", "interpolation"), DIVERGENCES)
def test_no_change_of_a_cell_is_steeper_than_the_constants_allow(divergence, interpolation):
    """Every bound rests on this, and the simulated errors are too far below them to test it."""
    regular = Regular(divergence, interpolation)
    before, after, other = np.exp(-np.random.default_rng(0).exponential(4, (3, 20_000)))
    before[:2000], other[1000:3000] = 0, 0
    for side, terms in zip(regular.sides(), (regular.terms, lambda q, p: regular.terms(p, q)), strict=True):
        allowed = side.slope + side.log_slope * np.maximum(1, -np.log(np.maximum(before, after)))
        shares = np.abs((terms(after, other) - terms(before, other)) / (after - before)) / allowed
        assert 0.1 < shares.max() < 1.005


def test_the_general_constants_are_the_closed_forms():
    n, k = 5000, 50
    assert F.plug_in_error_bound(n, k) == pytest.approx((2 * np.log(n) + 1) * (np.sqrt(k / n) + k / n))
    deviation = F.high_probability_error_bound(n, k, 0.1) - F.plug_in_error_bound(n, k)
    assert deviation == pytest.approx((1 + np.log(n)) * np.sqrt(np.log(20) / n))
    assert F.quantization_error_bound(10, divergence="jensen-shannon") == pytest.approx(np.log(2) / 5)
    real, fake = Regular(lambda t: t * t.log(), 0.01).sides()
    assert (*real, fake.slope) == pytest.approx((1, np.log(100) - 0.99, np.log(100) - 0.99, 0.99 / 0.08), rel=0.005)


@pytest.mark.parametrize(
    ("divergence", "reason"),
    [
        ("kl", "infinite.*`interpolation`"),
        ("chi2", "infinite"),
        (lambda t: -t.log(), "infinite"),
        ("squared-hellinger", "slope grows faster"),
        ("total-variation", "kink"),
    ],
)
def test_a_divergence_that_breaks_the_assumptions_is_refused_with_the_reason(divergence, reason):
    with pytest.raises(ValueError, match=reason):
        F.plug_in_error_bound(1000, 10, divergence=divergence)
