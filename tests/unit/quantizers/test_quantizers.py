"""The quantizers, and the reports that read their cells."""

import numpy as np
import pytest
import torch
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.mixture import GaussianMixture

from tests.helpers.kinds import FI, SHARP, normal
from torchmetrics_frontier import MAUVE, PRD, FrontierIntegral
from torchmetrics_frontier import functional as F

QUANTIZERS = ["kmeans", "classifier", "knn", "lattice", KMeans(60), GaussianMixture(20), AgglomerativeClustering(60)]


@pytest.mark.parametrize("quantizer", QUANTIZERS, ids=str)
def test_each_finds_the_true_value_and_a_p_value(quantizer):
    real, fake = normal(2, 2000, 2)
    state = torch.get_rng_state(), np.random.get_state()[1].copy()
    report = FI.fed(real, fake + 1, quantizer=quantizer).report()
    assert report.value == pytest.approx(0.2766, abs=0.035)
    assert report.p_value < 0.002
    assert FI.expected(real.flip(0), fake + 1, quantizer=quantizer) == report.value
    assert state[0].equal(torch.get_rng_state())
    assert (state[1] == np.random.get_state()[1]).all()
    assert not hasattr(quantizer, "n_features_in_")


@pytest.mark.parametrize("quantizer", ["classifier", "knn", "lattice"])
def test_a_perfect_model_scores_zero_in_high_dimensions(quantizer):
    real, fake = normal(2, 1500, 200)
    assert FI.expected(real, fake, quantizer=quantizer) < 0.01
    assert FI.expected(real[:10], real[:10], quantizer=quantizer) == 0


def test_the_classifier_sees_what_k_means_hides():
    real, fake = normal(2, 3000, 60)
    fake[:, 0] += 2**0.5
    coarse, learned = (FI.expected(real, fake, quantizer=name) for name in ("kmeans", "classifier"))
    assert coarse + 0.05 < learned < 0.2766 + 0.03


@pytest.mark.parametrize("quantizer", ["auto", "lattice", KMeans(10)], ids=str)
def test_fitted_cells_can_be_reused(quantizer):
    real, fake = FI.data()
    first = FI.fed(real, fake, quantizer=quantizer).report()
    again, other = (FI.fed(real, rows, quantizer=first.quantizer).report() for rows in (fake, fake + 1))
    assert again.value == first.value < other.value
    assert [count for count in other.real_counts if count] == [count for count in first.real_counts if count]
    assert other.p_value is None
    with pytest.raises(ValueError, match=r"width 6.*width 3"):
        FI.expected(real[:, :3], fake[:, :3], quantizer=first.quantizer)


@pytest.mark.parametrize("quantizer", ["auto", "kmeans", KMeans(30)], ids=str)
def test_reused_cells_find_nothing_in_a_perfect_model(quantizer):
    real, fake, other = normal(3, 1000, 512)
    assert FI.expected(real, other, quantizer=FI.fed(real, fake, quantizer=quantizer).report().quantizer) < 0.005


def test_reused_cells_see_a_fault_that_the_first_model_did_not_have():
    real, fake, other = normal(3, 1000, 64)
    cells = FI.fed(real, fake + 0.1).report().quantizer
    assert SHARP.expected(real, 0.7 * other, quantizer=cells) > 0.7


def test_reused_cells_tell_apart_labels_that_they_never_saw():
    labels = torch.arange(500) % 10
    cells = FI.fed(labels, labels).report().quantizer
    assert FI.expected(labels + 10, labels + 20, quantizer=cells) == pytest.approx(1)


@pytest.mark.parametrize("quantizer", ["classifier", "knn"])
def test_the_learning_quantizers_see_a_column_of_tiny_variance(quantizer):
    real, fake = normal(2, 1000, 200) * torch.logspace(0, -4, 200)
    fake[:, -1] += 1e-3
    fake[:, -20:] += 3e-4
    assert FI.expected(real, fake, quantizer=quantizer) > 0.5 > 0.01 > FI.expected(real, fake, quantizer="kmeans")


def test_rows_alone_in_their_cells_are_no_difference():
    assert FI.expected(*normal(2, 2000, 2048), quantizer="kmeans") < 0.003


def test_default_cells_and_runs():
    reports = [
        metric.report() for metric in (FrontierIntegral(), MAUVE(), PRD()) if FI.feed(metric.update, *FI.data(1500))
    ]
    assert [(report.num_clusters, report.num_runs) for report in reports] == [(114, 8), (150, 8), (20, 10)]
    assert all(0 < report.spread < 0.1 for report in reports)


def test_one_mode_of_ten_is_precise_and_missing():
    modes = 20 * torch.eye(10)
    real, fake = modes.repeat(200, 1) + normal(2000, 10), modes[0] + normal(2000, 10, seed=1)
    curve, report = F.prd(real, fake), SHARP.fed(real, fake).report()
    assert curve.precision.max() > 0.98
    assert curve.recall.max() == pytest.approx(0.1, abs=0.01)
    assert report.missing == pytest.approx(0.45, abs=0.02)
    assert report.missing + report.excess == pytest.approx(report.value)
    assert report.missing > report.excess


@pytest.mark.parametrize("fault", ["dropped", "invented"])
def test_dropped_and_invented_classes_are_told_apart_and_traced(fashion_mnist, fault):
    images, classes = fashion_mnist
    full, fewer = np.arange(5000), 30_000 + np.flatnonzero(classes[30_000:] < 7)[:5000]
    sides = [images[full], images[fewer]][:: 1 if fault == "dropped" else -1]
    report = FI.fed(*sides).report()
    scores = [float(F.prd(*sides, summary="f_beta", beta=beta)) for beta in (8, 1 / 8)]
    if fault == "dropped":
        major, minor, cells, (low, high) = report.missing, report.excess, report.missing_cells, scores
    else:
        major, minor, cells, (high, low) = report.excess, report.missing, report.excess_cells, scores
    assert major > 3 * minor
    assert low < 0.93 < 0.96 < high
    assert np.mean([classes[position] >= 7 for cell in cells for _, position in cell.examples]) > 0.9


def test_a_small_lattice_keeps_all_three_axes():
    real, fake = normal(2, 1000, 3) * torch.tensor([9, 9, 0.1])
    assert F.prd(real, fake + torch.tensor([0, 0, 1]), quantizer="lattice", summary="f_beta") < 0.2
