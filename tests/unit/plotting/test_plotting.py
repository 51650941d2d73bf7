"""Figures of reports, values and samples."""

import subprocess
import sys

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from tests.helpers.kinds import FI, PAIRED, normal
from torchmetrics_frontier import PRD, DivergenceFrontier, plotting


def test_plot_follows_the_convention_of_torchmetrics(kind):
    metric = kind.fed(*kind.data())
    figure, ax = metric.plot()
    assert ax.figure is figure
    assert ax.lines[0].get_ydata()[0] == pytest.approx(float(metric.compute()))
    _, ours = plt.subplots()
    assert metric.plot([torch.tensor(0.3), torch.tensor(0.2)], ax=ours)[1] is ours
    assert ours.lines[0].get_ydata() == pytest.approx([0.3, 0.2])


def test_curves_share_one_axis_that_says_quality_and_diversity(two_sample):
    metrics = {name: two_sample.fed(*two_sample.data(seed=seed)) for seed, name in enumerate("ab")}
    _, ax = metrics["a"].plot_curve({name: metric.report() for name, metric in metrics.items()})
    assert [line.get_label() for line in ax.lines] == ["a", "b"]
    assert "Diversity" in ax.get_xlabel()
    assert "Quality" in ax.get_ylabel()


@pytest.mark.parametrize(("cls", "horizontal"), [(DivergenceFrontier, "diversity_error"), (PRD, "recall")])
def test_plot_of_a_curve_metric_draws_its_curves(cls, horizontal):
    metric = cls()
    FI.feed(metric.update, *FI.data())
    curve = metric.compute()
    assert metric.plot()[1].lines[0].get_xdata() == pytest.approx(getattr(curve, horizontal).numpy())
    assert [len(metric.plot(val)[1].lines) for val in (curve, [curve] * 3)] == [1, 3]


def test_reports_over_time_get_an_error_band():
    reports = [FI.fed(*FI.data(seed=seed)).report() for seed in range(3)]
    heights = FI.make().plot(reports)[1].collections[0].get_paths()[0].vertices[:, 1]
    assert heights.max() == pytest.approx(max(report.value + 2 * report.stderr for report in reports))


def test_cells_show_their_examples():
    real, fake = normal(2, 300, 3, 4, 4)
    report = FI.fed(real, fake + 1).report()
    _, axes = plotting.plot_cells(report, real, fake)
    shown, first = axes[0, 0].images[0].get_array(), real[report.missing_cells[0].examples[0].position]
    assert shown.argmax() == first.permute(1, 2, 0).argmax()
    _, axes = plotting.plot_cells(report, ["real $text"] * 300, ["fake"] * 300)
    assert (axes[0, 0].texts[0].get_text(), axes[-1, 0].texts[0].get_text()) == ("real $text", "fake")


def test_the_extreme_rows_are_shown_worst_first():
    real, fake = normal(2, 300, 4, 4)
    report = FI.fed(real, fake + 0.3).report()
    _, axes = plotting.plot_extremes(report, real, fake)
    for row, samples, examples in zip(axes, (fake, real), (report.least_realistic, report.least_covered), strict=True):
        assert [ax.images[0].get_array().argmax() for ax in row] == [samples[i].argmax() for _, i in examples]


def test_the_k_means_curve_can_be_drawn():
    real, fake = normal(2, 500, 40)
    metric = FI.fed(real, 0.8 * fake)
    learned, coarse = (metric.plot_curve(coarse=coarse)[1].lines[0].get_xdata() for coarse in (False, True))
    assert coarse == pytest.approx(metric.report().coarse_curve.diversity_error.numpy())
    assert learned.max() > 2 * coarse.max()


def test_gilbo_diagnostics():
    metric = PAIRED.fed(*PAIRED.data())
    report, calibration = metric.report(), metric.calibration()
    assert tuple(plotting.plot_training_curve(report)[1].lines[0].get_ydata()) == report.training_curve.scores
    assert plotting.plot_calibration(calibration)[1].lines[1].get_ydata() == pytest.approx(calibration.observed.numpy())
    _, (gallery, histogram) = plotting.plot_consistency(metric.consistency(lambda z: z.view(-1, 2, 3), num_samples=40))
    assert sum(len(ax.images) for ax in gallery.flat) == 16
    assert sum(bar.get_height() for bar in histogram.patches) == 40


def test_a_missing_extra_gives_the_install_command():
    without = "import sys, torchmetrics; sys.modules['matplotlib'] = None"
    code = f"{without}; from torchmetrics_frontier import FrontierIntegral; FrontierIntegral().plot(0.1)"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'extra of torchmetrics_frontier: run `pip install ".[plot]"`' in errors


def test_galleries_show_a_tables_rows_a_videos_frames_and_a_series_lines():
    report = FI.fed(*FI.data(100)).report()
    position = report.least_realistic[0].position

    def first_of(samples):
        plotting.plot_cells(report, samples, samples)
        return plotting.plot_extremes(report, samples, samples)[1][0, 0]

    table = pd.DataFrame({"age": range(100), "plan": "$a$"}, index=range(500, 400, -1))
    assert first_of(table).texts[0].get_text() == f"age: {position}, plan: $a$"
    for shape in ((10, 3, 6, 8), (3, 10, 6, 8), (10, 6, 8, 3), (10, 6, 8)):
        assert first_of(torch.rand(100, *shape)).images[0].get_array().shape[:2] == (16, 20)
    for shape in ((50, 2), (2, 50)):
        assert [len(line.get_ydata()) for line in first_of(torch.rand(100, *shape)).lines] == [50, 50]


def test_galleries_take_channels_last_and_datasets():
    real, fake = normal(2, 200, 3, 8, 6) + torch.tensor([0.0, 0.3]).view(2, 1, 1, 1, 1)
    report = FI.fed(real, fake).report()
    last = [TensorDataset(images.permute(0, 2, 3, 1), torch.arange(200)) for images in (real, fake)]
    plain, found = (
        plotting.plot_extremes(report, *sides)[1][0, 0].images[0].get_array() for sides in ((real, fake), last)
    )
    assert (found.shape, (found == plain).all()) == ((8, 6, 3), True)
