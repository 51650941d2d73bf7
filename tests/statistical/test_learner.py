"""The learner without blur: what it sees, and what it does not invent."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from benchmarks import known_truths, peers, sensitivity
from benchmarks.two_sample_tasks import blob
from tests.helpers.kinds import FI, SHARP, normal
from torchmetrics_frontier import functional as F

MIXTURES, OTHERS = known_truths.mixtures(64, 10), known_truths.other_kinds()
LEAST_SHARES = dict.fromkeys(MIXTURES, 0.6) | dict.fromkeys(list(OTHERS)[:4], 0.6)


def is_ascending(values):
    return all(a < b for a, b in pairwise(values))


@pytest.mark.parametrize("name", sensitivity.perfect_models())
def test_a_perfect_model_scores_zero(name):
    draw = sensitivity.perfect_models()[name]
    values = [FI.expected(*np.split(draw(np.random.default_rng(seed)), 2)) for seed in range(2)]
    assert np.mean(values) < 0.003


@pytest.mark.parametrize("name", LEAST_SHARES)
def test_most_of_a_known_truth_is_found_and_no_more(name):
    problem = (MIXTURES | OTHERS)[name]
    report, truth = SHARP.fed(*problem.sides(3000)).report(), problem.truth()
    assert LEAST_SHARES[name] * truth < report.value < truth + 3 * report.stderr
    assert report.value > report.coarse - 2 * report.stderr
    assert report.missing + report.excess == pytest.approx(report.value)
    assert report.p_value < 0.002


def test_real_text_features_give_as_much_as_a_logistic_regression(gpt2_features):
    assert SHARP.expected(*gpt2_features) > 0.95 * peers.PEERS["logistic"](*gpt2_features)


def test_noisy_images_are_bad_though_k_means_sees_nothing(fashion_mnist):
    real, fake = torch.tensor(fashion_mnist[0][:4000]).chunk(2)
    report = SHARP.fed(real, fake + 0.2 * normal(*fake.shape)).report()
    assert report.value >= 0.9 > 0.01 > report.coarse
    assert report.p_value < 0.002


def test_a_change_of_scale_in_many_columns():
    real, fake = normal(2, 1000, 512)
    assert SHARP.expected(real, 0.7 * fake) >= 0.9


def test_columns_of_small_variance_count():
    real, fake = normal(2, 1000, 64) * torch.arange(1, 65) ** -0.5
    fake[:, 32:] = 0
    assert SHARP.expected(real, fake) >= 0.9


@pytest.mark.parametrize("scale", [1e3, 1e12])
def test_the_units_of_a_column_do_not_matter(scale):
    real, fake = normal(2, 5000, 2) * torch.tensor([scale, 1])
    assert SHARP.expected(real, fake + torch.tensor([0, 3])) == pytest.approx(0.749, abs=0.025)


def test_a_rare_flag_that_every_fake_row_has():
    real, fake = normal(2, 5000, 10) * 30
    real[:, 0], fake[:, 0] = torch.arange(5000) % 50 == 0, 1
    assert SHARP.expected(real, fake) >= 0.9


@pytest.mark.parametrize(("shift", "truth", "tolerance"), [(1 / 8, 0.151, 0.025), (0, 0, 0.005)])
def test_fakes_made_from_the_real_rows_read_as_independent_ones_without_a_warning(shift, truth, tolerance):
    real, noise = normal(2, 5000, 64)
    assert SHARP.expected(real, 0.96 * real + 0.28 * noise + shift) == pytest.approx(truth, abs=tolerance)


def test_copies_of_a_row_do_not_give_its_side_away():
    report = SHARP.fed(*(rows.repeat(3, 1) for rows in normal(2, 500, 30))).report()
    assert max(report.value, report.coarse) < 0.008


def test_a_few_fakes_against_many_real_rows_do_not_give_their_side_away():
    assert np.mean([SHARP.expected(normal(5000, 2, seed=s), normal(200, 2, seed=9 + s)) for s in range(3)]) < 0.005


def test_rows_that_the_fit_has_no_room_for_count_too():
    problem = MIXTURES["narrow columns"]
    fewer, more = (SHARP.fed(*problem.sides(n)).report() for n in (10_000, 40_000))
    assert more.value == pytest.approx(fewer.value, abs=3 * fewer.stderr)
    assert more.stderr == pytest.approx(fewer.stderr / 2, rel=0.1)


def test_rows_too_many_and_wide_to_decompose_still_show_a_fault_of_small_variance():
    real, fake = normal(2, 1400, 3000) * torch.arange(1, 3001) ** -0.5
    fake[:, 1000:] *= 0.97
    assert 0.25 < SHARP.expected(real, fake) < 0.65  # the truth is 0.43


def test_a_collapsed_part_adds_to_the_other_faults_and_is_the_least_realistic():
    real, fake = normal(2, 2000, 30)
    spread = SHARP.expected(real, 0.9 * fake)
    fake[:600] = fake[0].clone()
    report = SHARP.fed(real, 0.9 * fake).report()
    assert report.value > spread + 0.1
    assert [position < 600 for _, position in report.least_realistic] == [True] + [False] * 7


def test_a_collapse_onto_hundreds_of_samples_is_seen():
    real, fake = normal(2, 4000, 30)
    assert SHARP.expected(real, fake[:300].repeat(13, 1)) > 0.9
    partly = torch.cat([fake[:50].repeat(16, 1), fake[800:]])
    truth = float(F.frontier_integral_from_counts([1, 0], [4, 1], estimator="plug-in"))
    assert SHARP.expected(real, partly) == pytest.approx(truth, abs=0.01)


def test_real_rows_that_are_repeated_on_purpose_are_no_collapse():
    report = SHARP.fed(*(rows.repeat(12, 1) for rows in normal(2, 400, 30))).report()
    assert max(report.value, report.coarse) < 0.008


def test_the_frontier_never_prefers_a_slight_fault_to_none():
    real, fake = normal(2, 2000, 16)
    values = [F.divergence_frontier(real, fake + shift, summary="midpoint") for shift in (0, 0.05, 0.08, 0.12)]
    assert is_ascending(values)


def test_a_rare_artifact_is_excess_and_its_rows_are_found():
    real, fake = normal(2, 3000, 100)
    fake[:150, 70] += 8
    report = SHARP.fed(real, fake).report()
    assert report.excess > 5 * report.missing
    assert all(position < 150 for _, position in report.least_realistic)


def test_the_test_has_more_power_than_was_published():
    assert sensitivity.rejections(blob, 40, differs=True) > 0.56


def test_modes_of_exactly_equal_sizes_do_not_give_the_sides_away():
    centres = 9 * normal(100, 8)
    real, fake = (centres[:k].repeat(20, 1) + normal(20 * k, 8, seed=k) for k in (100, 50))
    assert SHARP.expected(real, fake) == pytest.approx(0.307, abs=0.025)
