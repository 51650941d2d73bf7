"""What the value, `sharp` and the verdict say, and what the value costs."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from sklearn.cluster import KMeans

from benchmarks import blurred_truths, cases, operations
from benchmarks.measuring import fed
from tests.helpers.curves import area_under
from tests.helpers.kinds import FI, SHARP, normal, noted
from tests.helpers.trainers import loader, plain_model, trainer_with
from torchmetrics_frontier import MAUVE, DivergenceFrontier, FrontierIntegral, Renyi, plotting
from torchmetrics_frontier import functional as F
from torchmetrics_frontier.callbacks import FrontierCallback


@pytest.mark.parametrize("outlier", [1e4, 1e30])
def test_outliers_among_the_real_rows_do_not_set_the_blur(outlier):
    real, fake = normal(2, 3000, 8)
    expected = FI.expected(real, fake + 0.5)
    real[:30] *= outlier
    assert FI.expected(real, fake + 0.5) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("quantizer", ["kmeans", "classifier", "knn", "lattice", KMeans(10)], ids=str)
def test_other_quantizers_have_no_blur(quantizer):
    report = FI.fed(*FI.data(), quantizer=quantizer).report()
    assert report.by_blur == (report.sharp,) == (report.value,) == (SHARP.expected(*FI.data(), quantizer=quantizer),)


def test_labels_are_never_blurred_and_the_option_is_checked():
    report = FI.fed(torch.arange(1000) % 4, torch.arange(1000) % 2).report()
    assert report.by_blur == (report.value,) * 8
    with pytest.raises(TypeError, match="`blur` must be a bool"):
        FrontierIntegral(blur=0.5)
    with pytest.raises(ValueError, match="blur"):
        MAUVE(blur=True)


def test_the_frontier_is_that_of_the_levels_as_one_set_of_cells():
    real, fake = normal(2, 3000, 4)
    report = fed(DivergenceFrontier(lambdas=999, estimator="plug-in"), real, fake + 0.8).report()
    by_level = torch.stack([level.quality_error for level in report.by_blur])
    torch.testing.assert_close(report.value.quality_error, torch.from_numpy(blurred_truths.WEIGHTS) @ by_level)
    assert area_under(report.value) == pytest.approx(FI.expected(real, fake + 0.8), abs=0.01)
    # Sides that are disjoint only without blur still overlap in those cells.
    real[:, 0], fake[:, 0] = 0, 0.01
    curve = F.divergence_frontier(real, fake, divergence=Renyi(2, inclusive=False), estimator="plug-in")
    assert curve.quality_error.max() < 0.1


@pytest.mark.skipif(not cases.CIFAR_FEATURES, reason="needs the file $CIFAR_FEATURES")
def test_real_checkpoints_are_far_apart_and_faint_faults_are_better_than_all():
    sets = cases.cifar_features()
    checkpoints = [FI.expected(sets["real"], sets[f"step_{step}"]) for step in (14_000, 4000, 1000, 250)]
    assert np.diff(checkpoints).min() > 0.05
    assert max(FI.expected(sets["real"], sets[name]) for name in ("faint_noise", "slight_blur")) < checkpoints[0] / 2


def test_sides_that_are_disjoint_but_near_are_sharply_apart():
    real, fake = normal(2, 1000, 12)
    real[:, 0], fake[:, 0] = 0, 0.01
    report = FI.fed(real, fake).report()
    assert (report.sharp > 0.995, report.value < 0.04) == (True, True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_no_fault_of_the_columns(dtype):
    real, fake = normal(2, 2000, 16)
    assert FI.fed(real, fake.to(dtype)).report().sharp < 0.005


def test_a_collapse_onto_a_round_number_is_not_taken_for_half_precision():
    assert FI.expected(100.5 + 0.1 * normal(500, 4), torch.full((500, 4), 100.5)) > 0.6


def test_labels_that_hardly_repeat_are_told_apart_by_their_ranges_or_refused():
    real, fake = torch.randint(50_000, (2, 5000), generator=torch.Generator().manual_seed(0))
    assert FI.expected(real, fake + 50_000) > 0.98
    value, (note,) = noted(lambda: FI.expected(torch.arange(0, 4000, 2), torch.arange(1, 4000, 2)))
    assert np.isnan(value)
    assert "4000 of these 4000 occur only once" in note


def test_a_value_takes_few_operations_and_waits():
    sides = [torch.from_numpy(side) for side in cases.embeddings(5000, 384)]
    found = operations.count(lambda: float(fed(FrontierIntegral(), *sides).compute()))
    assert (found.operations <= 2500, found.waits <= 40) == (True, True)


MODES = 6 * torch.eye(8)[torch.arange(2000) % 8]
UNITS = torch.tensor([1000.0] + [1.0] * 7)
VERDICTS = {
    "Nothing was found": lambda real, fake: (real, fake),
    "faint but detectable": lambda real, fake: (real, fake.round(decimals=1)),
    "units": lambda real, fake: (real * UNITS, fake * UNITS + 2 * torch.eye(8)[3]),
    "within them are off": lambda real, fake: (real + MODES, fake + MODES + real.flip(1) * 0.9),
    "Modes are missing:": lambda real, fake: (real + MODES, fake + MODES[torch.arange(2000) % 6]),
    "Modes are invented:": lambda real, fake: (real + MODES[torch.arange(2000) % 6], fake + MODES),
    "others are invented": lambda real, fake: (real, fake + 2),
}


@pytest.mark.parametrize("phrase", VERDICTS)
def test_the_report_says_which_case_it_is(phrase):
    report = FI.fed(*VERDICTS[phrase](*normal(2, 2000, 8))).report()
    assert phrase in report.verdict
    assert report.verdict in " ".join(str(report).split())


def test_a_faint_fault_of_a_large_column_is_not_blamed_on_units():
    real, fake = normal(2, 2000, 8) * UNITS
    fake[:, 0] = fake[:, 0].round(decimals=-2)
    assert "faint" in FI.fed(real, fake).report().verdict


def test_the_callback_logs_the_sharp_value():
    callback = FrontierCallback(lambda _, n: torch.randn(n, 6).round(decimals=1))
    logged = trainer_with(pl, callback).validate(plain_model(pl), loader(normal(600, 6)), verbose=False)[0]
    assert logged["val/fi"] < 0.05 < 0.9 < logged["val/fi_sharp"] == pytest.approx(callback.reports["val/fi"].sharp)


def test_the_levels_of_one_or_several_reports_are_plotted():
    reports = {name: FI.fed(*FI.data(seed=seed)).report() for seed, name in enumerate("ab")}
    _, ax = plotting.plot_by_blur(reports)
    assert [tuple(line.get_ydata()) for line in ax.lines] == [report.by_blur for report in reports.values()]
    assert len(plotting.plot_by_blur(reports["a"])[1].lines) == 1
    with pytest.raises(ValueError, match="no blur"):
        plotting.plot_by_blur(SHARP.fed(*FI.data()).report())
