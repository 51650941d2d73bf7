"""The learner's scores, and rows that are degenerate or labels."""

import numpy as np
import pytest
import torch

from tests.helpers.kinds import FI, SHARP, normal, noted
from torchmetrics_frontier import functional as F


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
