"""Quick, seeded versions of the studies in `benchmarks/`, and the theory against simulation."""

import pytest

from benchmarks import accuracy, cases
from tests.helpers.kinds import SHARP, normal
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


def test_the_suggested_number_of_cells_is_near_the_best():
    k = F.suggested_num_clusters(1000)
    errors = [accuracy.continuous_error(0, 5, 10, quantizer="kmeans", num_clusters=c) for c in (k // 16, k, 8 * k)]
    assert errors[1] == min(errors)
