"""Conditions against known truths."""

import pytest
import torch

from benchmarks import conditions
from benchmarks.conditions import Case, drawn, fed
from tests.helpers.conditions import value_of
from tests.helpers.kinds import normal
from torchmetrics_frontier import functional as F


def test_right_shuffled_and_swapped_labels_of_real_images(fashion_mnist):
    changes = torch.clone, conditions.shuffled, conditions.swapped
    right, shuffled, swapped = (fed(drawn(lambda c=change: conditions.fashion(c)), blur=False) for change in changes)
    assert (right.compute() < 0.005, shuffled.compute() > 0.5) == (True, True)
    report = swapped.report()
    assert set(list(report.classes)[:2]) == {2, 4}
    assert f"worst class {next(iter(report.classes))}: 0." in str(report)


@pytest.mark.parametrize("quantizer", ["auto", "kmeans"])
def test_wrong_labels_of_separate_modes_give_the_exact_value(quantizer):
    report = fed(drawn(lambda: conditions.modes(10, 0.2, 5000)), quantizer=quantizer, blur=False).report()
    assert report.value == pytest.approx(0.107, abs=0.015)
    assert report.p_value < 0.01
    for found in report.classes.values():
        assert (found.num_real, found.num_fake) == (500, 500)
        assert found.value == pytest.approx(0.107, abs=3.5 * found.stderr)


def test_a_perfect_model_of_very_many_small_classes():
    assert fed(drawn(lambda: conditions.modes(1000, 0.0, 10_000))).compute() < 0.01


def test_the_same_labels_on_both_sides_raise_no_false_alarms():
    reports = [fed(drawn(lambda: conditions.modes(40, 0.0, 200), seed)).report() for seed in range(12)]
    assert max(report.value for report in reports) < 0.01
    assert sum(report.p_value <= 0.05 for report in reports) <= 2


@pytest.mark.parametrize(("width", "dims", "correlation"), [(16, 4, 0.7), (64, 16, 0.5), (1, 1, 0.9)])
def test_most_of_an_ignored_vector_is_found(width, dims, correlation):
    case = drawn(lambda: conditions.gaussian(width, dims, correlation))
    assert 0.8 * case.truth < value_of(case, blur=False) < case.truth + 0.02


def test_a_followed_vector_is_perfect_also_if_both_sides_share_it():
    vectors = normal(2000, 8)
    real, fake = (vectors + normal(2000, 8, seed=seed) for seed in (1, 2))
    assert value_of(Case((real, vectors), (fake, vectors), 0)) < 0.005


@pytest.mark.parametrize(
    ("real_sizes", "fake_sizes"), [([10] * 200, [10] * 100), ([50] * 40, [50] * 20), ([10] * 400, [5] * 360)]
)
def test_classes_of_fixed_sizes_read_neither_high_nor_low(real_sizes, fake_sizes):
    labels = [torch.arange(len(sizes)).repeat_interleave(sizes[0]) for sizes in (real_sizes, fake_sizes)]
    case = Case(*((normal(len(side), 2, seed=seed), side) for seed, side in enumerate(labels)), None)
    truth = F.frontier_integral_from_counts(
        [len(fake_sizes), len(real_sizes) - len(fake_sizes)], [1, 0], estimator="plug-in"
    )
    assert value_of(case) == pytest.approx(float(truth), abs=0.01)


def test_tiny_balanced_classes_do_not_inflate_a_difference():
    (real, fake), labels = normal(2, 6000, 2), torch.arange(6000) // 3
    assert value_of(Case((real, labels), (fake + 1, labels), None), blur=False) == pytest.approx(0.2766, abs=0.02)
