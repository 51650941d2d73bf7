"""The copy rate against known shares, and its errors."""

import numpy as np
import pytest
import torch

from benchmarks import copies
from tests.helpers.copies import report_of
from tests.helpers.kinds import normal


@pytest.mark.parametrize("name", [name for name in copies.TUNED if "VAE" not in name])
def test_known_shares_of_copies(name, request):
    truth, run = copies.TUNED[name]
    if copies.fashion in run.args:
        request.getfixturevalue("fashion_mnist")
    report = run()
    assert report.value == pytest.approx(truth, abs=0.02)
    assert (report.p_value < 0.01) == (truth > 0)


@pytest.mark.parametrize("ratio", [1, 10])
@pytest.mark.parametrize("data", [copies.normal(3), copies.few_values], ids=["continuous", "repeating"])
def test_honest_models_raise_few_false_alarms(data, ratio):
    changes = [torch.clone, copies.scaled(0.5), copies.noisy(0.5)] * 30
    reports = [
        copies.report_on(data, of_others=c, sizes=(100 * ratio, 100, 300), seed=i) for i, c in enumerate(changes)
    ]
    assert np.mean([report.p_value <= 0.05 for report in reports]) <= 0.08
    # Noise around 0 that is cut off there has a mean of 0.4 standard deviations.
    values, errors = np.array([(report.value, report.stderr) for report in reports]).T
    assert values.mean() < 0.6 * np.sqrt(np.mean(errors**2))


def test_the_standard_error_is_the_spread_over_draws():
    reports = []
    for seed in range(80):
        train, held_out, new = normal(1500, 3, seed=seed).split([800, 200, 500])
        reports.append(report_of(torch.where(normal(500, 1, seed=seed + 99) > 0.5, train[:500], new), train, held_out))
    values, errors = np.array([(report.value, report.stderr) for report in reports]).T
    assert (values.mean(), errors.mean()) == (pytest.approx(0.3085, abs=0.01), pytest.approx(values.std(), rel=0.25))
