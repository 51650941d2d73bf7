"""The learner without blur: what it sees, and what it does not invent."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from benchmarks import known_truths, peers, sensitivity
from benchmarks.two_sample_tasks import blob
from tests.kinds import FI, SHARP, normal, noted
from torchmetrics_frontier import functional as F

MIXTURES, OTHERS = known_truths.mixtures(64, 10), known_truths.other_kinds()
LEAST_SHARES = dict.fromkeys(MIXTURES, 0.6) | dict.fromkeys(list(OTHERS)[:4], 0.6)


def is_ascending(values):
    return all(a < b for a, b in pairwise(values))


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


@pytest.mark.parametrize("name", sensitivity.perfect_models())
def test_a_perfect_model_scores_zero(name):
    draw = sensitivity.perfect_models()[name]
    values = [FI.expected(*np.split(draw(np.random.default_rng(seed)), 2)) for seed in range(2)]
    assert np.mean(values) < 0.003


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


def test_scores_are_the_log_ratio_in_the_order_fed():
    real, fake = normal(2, 4000, 16)
    fake[:, 0] += 1
    metric = SHARP.fed(real, fake)
    for rows, scores in zip((real, fake), metric.scores(), strict=True):
        assert (scores - (0.5 - rows[:, 0])).square().mean().sqrt() < 0.2
    report, (of_real, of_fake) = metric.report(), metric.scores()
    assert [position for _, position in report.least_covered] == of_real.topk(8).indices.tolist()
    assert [position for _, position in report.least_realistic] == (-of_fake).topk(8).indices.tolist()


def test_scores_without_a_learner_come_from_the_cells_and_are_nan_if_there_are_none(two_sample):
    real, fake = two_sample.fed(torch.arange(1000) % 4, torch.arange(1000) % 2).scores()
    assert [*real[:2], *fake[:2]] == pytest.approx([-np.log(2)] * 4, abs=0.01)
    assert real[2] > 5
    (real, fake), _ = noted(two_sample.fed(normal(3, 2), normal(20, 2)).scores)
    assert (real.isnan().sum(), fake.isnan().sum()) == (3, 20)


def test_a_rare_artifact_is_excess_and_its_rows_are_found():
    real, fake = normal(2, 3000, 100)
    fake[:150, 70] += 8
    report = SHARP.fed(real, fake).report()
    assert report.excess > 5 * report.missing
    assert all(position < 150 for _, position in report.least_realistic)


def test_the_test_has_more_power_than_was_published():
    assert sensitivity.rejections(blob, 40, differs=True) > 0.56


def test_mauve_of_rare_labels_is_as_for_a_perfect_model_of_vectors():
    labels = torch.randint(50_000, (2, 5000), generator=torch.Generator().manual_seed(0))
    assert F.mauve(*labels) == pytest.approx(float(F.mauve(*normal(2, 5000, 8))), abs=0.015)


def test_rare_labels_that_differ_are_seen():
    real, fake = torch.randint(1000, (2, 5000), generator=torch.Generator().manual_seed(0))
    report = SHARP.fed(real, fake + 1000).report()
    assert report.value > 0.98
    assert report.p_value < 0.002


def test_the_permutations_of_many_labels_are_over_few_cells(monkeypatch):
    from torchmetrics_frontier.estimation import permutation

    sizes, statistic = set(), permutation._statistic
    monkeypatch.setattr(permutation, "_statistic", lambda *both: sizes.add(len(both[0].real)) or statistic(*both))
    SHARP.fed(*torch.randint(50_000, (2, 100_000), generator=torch.Generator().manual_seed(0))).report()
    assert max(sizes) == 1024


DEGENERATE = {
    "denormal numbers": lambda rows: 1e-42 * rows,
    "one column": lambda rows: rows[:, :1],
    "equal columns": lambda rows: rows[:, :1].repeat(1, 40),
    "rank three": lambda rows: rows[:, :3] @ normal(3, 40),
    "bits": lambda rows: (rows > 1).float(),
    "one-hot": lambda rows: torch.eye(120)[(rows[:, 0] * 30).long() % 120],
    "two tight clusters": lambda rows: 1e-4 * rows + rows[:, :1].sign(),
    "half zeros": lambda rows: rows * (rows[:, :1] > 0),
    "heavy tails": lambda rows: rows / rows[:, :1] ** 2,
}


@pytest.mark.parametrize("n", [45, 600])
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_rows_give_finite_scores_and_no_difference(name, n):
    metric = FI.fed(*map(DEGENERATE[name], normal(2, n, 40)))
    report = metric.report()
    assert report.value < 1.5 / n  # chance gives about a sixth of that
    assert report.p_value > 0.01
    assert all(scores.isfinite().all() for scores in metric.scores())


def test_modes_of_exactly_equal_sizes_do_not_give_the_sides_away():
    centres = 9 * normal(100, 8)
    real, fake = (centres[:k].repeat(20, 1) + normal(20 * k, 8, seed=k) for k in (100, 50))
    assert SHARP.expected(real, fake) == pytest.approx(0.307, abs=0.025)
