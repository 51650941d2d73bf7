"""Counts to values, against 40-digit quadrature, closed forms and brute force."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

from tests.helpers.counts import FAKE, REAL
from tests.helpers.kinds import FI
from torchmetrics_frontier import FrontierWarning
from torchmetrics_frontier import functional as F

EXACT = {
    "plug-in": 0.287672680246,
    "krichevsky-trofimov": 0.234357354020,
    "laplace": 0.203402947692,
    "braess-sauer": 0.225094009428,
    "good-turing": 0.231009228358,
    "jackknife": 0.228173574101,
    0: 0.287672680246,
    0.5: 0.234357354020,
    1: 0.203402947692,
}
estimators = st.sampled_from(list(EXACT))
count_pairs = (
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200)), min_size=2, max_size=20)
    .map(lambda cells: np.array(cells).T)
    .filter(lambda counts: counts.sum(1).all())
)


def fi(real, fake, estimator="plug-in"):
    return float(F.frontier_integral_from_counts(real, fake, estimator=estimator))


@pytest.mark.parametrize(("estimator", "expected"), EXACT.items())
def test_exact_values(estimator, expected):
    assert fi(REAL, FAKE, estimator) == pytest.approx(expected, abs=1e-9)
    labels = [torch.arange(8).repeat_interleave(torch.tensor(counts)) for counts in (REAL, FAKE)]
    assert float(F.frontier_integral(*labels, estimator=estimator)) == pytest.approx(fi(REAL[:7], FAKE[:7], estimator))


def test_exact_standard_error():
    labels = [torch.arange(8).repeat_interleave(torch.tensor(counts)) for counts in (REAL, FAKE)]
    assert FI.fed(*labels).report().stderr == pytest.approx(0.087821003373, abs=1e-9)
    assert float(F.frontier_integral_stderr_from_counts(REAL, FAKE)) == pytest.approx(0.087821003373, abs=1e-9)


def test_jackknife_equals_leaving_out_each_row():
    sides = np.array([[9, 0, 4, 1, 20], [2, 3, 14, 1, 5]])
    plug_in = expected = fi(*sides)
    for side, counts in enumerate(sides):
        left_out = [fi(*(sides - np.outer(np.eye(2)[side], np.eye(5)[cell]))) for cell in np.repeat(range(5), counts)]
        expected += (counts.sum() - 1) * (plug_in - np.mean(left_out))
    assert fi(*sides, "jackknife") == pytest.approx(expected, abs=1e-12)


def test_good_models_stay_ordered_where_the_jackknife_is_negative():
    assert 0 < fi([50, 50], [51, 49], "jackknife") < fi([50, 50], [52, 48], "jackknife")


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9])
def test_accurate_as_the_distributions_meet(gap):
    assert fi([0.5, 0.5], [0.5 + gap, 0.5 - gap]) == pytest.approx(2 * gap**2 / 3, rel=1e-5, abs=0)


@given(count_pairs, estimators)
def test_symmetric_and_in_the_unit_interval(counts, estimator):
    assert 0 <= fi(*counts, estimator) <= 1
    assert fi(*counts, estimator) == pytest.approx(fi(*counts[::-1], estimator), abs=1e-11)


@given(count_pairs, estimators)
def test_zero_for_equal_counts(counts, estimator):
    assert fi(counts[0], counts[0], estimator) == 0


@given(count_pairs, st.sampled_from(["plug-in", "jackknife"]))
def test_one_for_disjoint_counts(counts, estimator):
    real, fake = counts
    assert fi(np.r_[real, 0 * fake], np.r_[0 * real, fake], estimator) == pytest.approx(1, abs=1e-10)


@given(count_pairs)
def test_merging_cells_never_raises_it(counts):
    assert fi(*np.c_[counts[:, :2].sum(1), counts[:, 2:]]) <= fi(*counts) + 1e-14


@given(count_pairs)
def test_equals_quadrature_of_the_frontier(counts):
    def integrand(weight):
        curve = F.divergence_frontier_from_counts(*counts, estimator="plug-in", lambdas=[weight])
        return float(2 * (weight * curve.diversity_error + (1 - weight) * curve.quality_error))

    assert fi(*counts) == pytest.approx(integrate.quad(integrand, 0, 1)[0], abs=1e-7)


def test_scalar_divergences_match_their_definitions():
    p, q = ((np.array(counts) + 0.5) / (sum(counts) + 4) for counts in (REAL, FAKE))
    middle, mixed = (p + q) / 2, 0.3 * p + 0.7 * q
    for divergence, weight, expected in [
        ("kl", 0, special.rel_entr(p, q).sum()),
        ("kl", 0.3, special.rel_entr(p, mixed).sum()),
        ("chi2", 0.3, (p**2 / mixed).sum() - 1),
        ("jensen-shannon", 0, (special.entr(middle) - special.entr(p) / 2 - special.entr(q) / 2).sum()),
        ("total-variation", 0, 1 - np.minimum(p, q).sum()),
        ("squared-hellinger", 0, 1 - np.sqrt(p * q).sum()),
        (lambda t: -t.log(), 0, special.rel_entr(q, p).sum()),
    ]:
        assert float(F.f_divergence_from_counts(REAL, FAKE, divergence, interpolation=weight)) == pytest.approx(
            expected
        )


def test_a_users_f_takes_its_limits_in_empty_cells():
    def value(f):
        return float(F.f_divergence_from_counts([1, 1, 0], [0, 1, 1], f, estimator="plug-in"))

    assert value(lambda t: (t - 1).abs() / 2) == pytest.approx(0.5)
    assert value(lambda t: t * t.log()) == value(lambda t: -t.log()) == value("kl") == math.inf


def test_missing_mass_estimates_the_true_one():
    p = 1 / np.arange(1, 5001)
    counts = np.random.default_rng(0).multinomial(5000, p := p / p.sum())
    assert float(F.missing_mass_from_counts(counts)) == pytest.approx(p[counts == 0].sum(), abs=0.01)
    assert F.expected_missing_mass(p, 5000) == pytest.approx(p[counts == 0].sum(), abs=0.01)


@pytest.mark.parametrize(
    ("real", "fake", "message"),
    [([1, 2], [1, 2, 3], "2 and 3"), ([1, -2], [1, 2], "-2"), ([[1]], [[1]], "shape"), ([0.5, 0.5], [1, 2], "whole")],
)
def test_bad_counts_raise(real, fake, message):
    with pytest.raises(ValueError, match=message):
        F.frontier_integral_from_counts(real, fake)


def test_an_empty_side_is_nan():
    with pytest.warns(FrontierWarning, match="0 real and 3 fake"):
        assert F.frontier_integral_from_counts([0, 0], [1, 2]).isnan()


def test_probabilities_have_no_standard_error_or_missing_mass():
    with pytest.raises(ValueError, match="whole counts"):
        F.frontier_integral_stderr_from_counts([0.7, 0.3], [0.2, 0.8])
    with pytest.raises(ValueError, match="whole counts"):
        F.missing_mass_from_counts([0.7, 0.3])
