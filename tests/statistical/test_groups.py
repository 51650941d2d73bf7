"""Rows that belong together, against perfect models and known truths."""

import numpy as np
import pytest
import torch
from torchmetrics import BootStrapper

from benchmarks import groups as cases
from benchmarks.groups import Side, draws, fed
from tests.helpers.groups import CLIPS, drawn, value_of
from tests.helpers.kinds import FI, SHARP, normal, noted
from torchmetrics_frontier import Features, FrontierIntegral, compare


@pytest.mark.parametrize("name", cases.PERFECT)
def test_a_perfect_model_scores_zero(name):
    assert np.mean([fed(*sides).compute() for sides in draws(cases.PERFECT[name], 3)]) < 0.008


@pytest.mark.parametrize("quantizer", ["auto", "kmeans", "classifier", "knn"])
def test_every_quantizer_heeds_the_ids(quantizer):
    real, fake = drawn(cases.apart(lambda: cases.even(200, 8), 0.7))
    assert value_of(real, fake, quantizer=quantizer) < 0.03
    assert noted(lambda: FI.expected(real.rows, fake.rows, quantizer=quantizer))[0] > 0.1


@pytest.mark.parametrize(("times", "repeats_inputs"), [(1, True), (4, True), (4, False)])
def test_restorations_count_in_full_however_many_there_are(times, repeats_inputs):
    report = fed(*drawn(cases.restorations(times, cases.SHIFT, repeats_inputs)), blur=False).report()
    assert report.value == pytest.approx(cases.TRUTH, abs=0.015)
    # Independent rows give 0.011.
    assert (report.num_fake, report.stderr < 0.008) == (2000 * times, True)


def test_pairs_do_not_hide_a_fault_of_the_other_rows():
    real, noise, other = normal(3, 3000, 64)
    fake = torch.cat([0.96 * real[:1500] + 0.28 * noise[:1500], other[1500:] + 0.25])
    independent = torch.cat([noise[:1500], other[1500:] + 0.25])
    assert SHARP.expected(real, fake) == pytest.approx(SHARP.expected(real, independent), abs=0.02)


def test_coarse_cells_are_unbiased_for_pairs():
    real = normal(2000, 2)
    pairs, ids = Side(real + 0.1), torch.arange(2000)
    truth = FI.expected(
        *(rows + shift for rows, shift in zip(normal(2, 200_000, 2), (0, 0.1), strict=True)), blur=False
    )
    found = value_of(Side(real, group=ids), pairs._replace(group=ids), quantizer="kmeans")
    assert found == pytest.approx(truth, abs=0.002)


def test_the_test_of_pairs_finds_what_that_of_independent_rows_cannot():
    real, fake = cases.shifted(drawn(cases.prompts(300, 1, 1, 0.9)), 0.025)
    assert fed(real, fake).report().p_value < 0.01
    assert fed(cases.normal(300), fake._replace(group=None)).report().p_value > 0.05


def test_the_test_of_pairs_holds_its_level():
    p_values = [fed(*sides, blur=False).report().p_value for sides in draws(cases.prompts(200, 1, 1, 0.8), 20)]
    assert np.sum(np.array(p_values) <= 0.05) <= 3


def test_the_test_keeps_its_level_with_groups(monkeypatch):
    monkeypatch.setattr("torchmetrics_frontier.two_sample.uncertainty._MOST_REFITS", 1)  # they take no part in it
    p_values = np.array([fed(*sides, blur=False).report().p_value for sides in draws(CLIPS, 100)])
    assert (p_values <= 0.05).mean() <= 0.1


def test_the_error_matches_the_spread_with_groups():
    reports = [fed(*cases.shifted(sides, 0.25), blur=False).report() for sides in draws(CLIPS, 16)]
    assert 0.6 < np.mean([report.stderr for report in reports]) / np.std([report.value for report in reports]) < 1.7


def test_a_difference_covers_the_noise_of_groups():
    def difference(real, first, second):
        features = [Features(side.rows, group=side.group) for side in (real, first, second)]
        return compare(features[0], {"a": features[1], "b": features[2]}).difference("a", "b")

    real, fake = cases.shifted(drawn(CLIPS), 0.25)
    other = cases.shifted(CLIPS(), 0.25)[1]
    as_if_alone = (
        side._replace(group=torch.arange(480) + 480 * index) for index, side in enumerate((real, fake, other))
    )
    assert difference(real, fake, other).stderr > 1.5 * difference(*as_if_alone).stderr
    assert difference(real, fake, fake).value == 0


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_generated_repeats_count_more_with_each_and_without_a_cliff(noise):
    real, fake, jitter = normal(3, 1800, 32)
    times = (1, 2, 3, 6, 9, 10, 12, 30)
    values = np.array([SHARP.expected(real, fake[: 1800 // m].repeat(m, 1) + noise * jitter) for m in times])
    assert values[0] < 0.005
    assert values[1] == pytest.approx(1 - np.log(2), abs=0.02)
    assert (values[3] > 0.5, values[-1] > 0.99) == (True, True)
    assert -0.02 < np.diff(values).min() <= np.diff(values).max() < 0.35


def test_a_bootstrap_of_a_perfect_model_is_near_zero():
    torch.manual_seed(0)
    metric = BootStrapper(FrontierIntegral(), num_bootstraps=4)
    FI.feed(metric.update, *normal(2, 2000, 16))
    assert metric.compute()["mean"] < 0.005
