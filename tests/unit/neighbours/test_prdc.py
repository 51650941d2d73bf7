"""PRDC against a computation by brute force, and against the package of its authors."""

import numpy as np
import prdc as peer
import pytest
import torch
from scipy.spatial.distance import cdist
from torchmetrics import MetricCollection

from tests.helpers.kinds import normal, noted
from tests.helpers.states import loaded, saved
from torchmetrics_frontier import MAUVE, PRDC, compare, functional

REAL, FAKE = normal(900, 16), 1.1 * normal(700, 16, seed=1) + 0.2
FAR_APART = 1e4 * (torch.arange(900) % 3)[:, None]
CASES = {
    "plain": (REAL, FAKE),
    "wide": (normal(300, 700), normal(300, 700, seed=1)),
    "one column": (REAL[:, :1], FAKE[:, :1]),
    "equal sides": (REAL, REAL),
    "whole numbers": ((2 * REAL[:, :4]).round(), (2 * FAKE[:, :4]).round()),
    "bits": (REAL.sign(), FAKE.sign()),
    "collapsed": (REAL, FAKE[:35].repeat(20, 1)),
    "tight clusters": (REAL + FAR_APART, FAKE + FAR_APART[:700]),
    "timestamps": (REAL.double() + 1.7e9, FAKE.double() + 1.7e9),
    "tiny units": (1e-25 * REAL, 1e-25 * FAKE),
    "an outlier": (REAL, torch.cat([FAKE, 1e6 * FAKE[:1]])),
}


def by_brute_force(real, fake, k=5):
    real_radii, fake_radii = (np.sort(cdist(rows, rows), 1)[:, k] for rows in (real, fake))
    between = cdist(real, fake)
    in_real = between < real_radii[:, None]
    shares = in_real.any(0), (between < fake_radii).any(1), in_real.sum(0) / k, in_real.any(1)
    return dict(zip(("precision", "recall", "density", "coverage"), map(np.mean, shares), strict=True))


def fed(real, fake, **options):
    metric = PRDC(**options)
    metric.update(real, real=True)
    metric.update(fake, real=False)
    return metric


def floats(values):
    return {name: float(value) for name, value in values.items()}


@pytest.mark.parametrize("case", CASES)
def test_equals_brute_force_in_any_blocks(case, monkeypatch):
    monkeypatch.setattr("torchmetrics_frontier.neighbours.scan._CPU_BLOCK", (200, 256))
    assert floats(functional.prdc(*CASES[case])) == pytest.approx(by_brute_force(*CASES[case]), abs=1e-3)


@pytest.mark.parametrize("k", [1, 5, 40])
def test_equals_the_package_of_its_authors(k):
    metric = fed(REAL, FAKE, num_neighbours=k)
    assert floats(metric.compute()) == metric.report().value
    assert metric.report().value == pytest.approx(peer.compute_prdc(REAL.numpy(), FAKE.numpy(), k), abs=1e-3)


@pytest.mark.parametrize("case", ["plain", "whole numbers", "tight clusters"])
def test_ranks_with_uneven_shares_give_the_value_of_one(ranks, case):
    (real, fake), size = CASES[case], ranks.size

    def task(rank):
        return fed(real.tensor_split([0, 897][1 - size :])[rank], fake.tensor_split([700, 700])[rank]).report()

    for report in ranks.run(task):
        assert (report.num_real, report.num_fake) == (900, 700)
        assert report.value == pytest.approx(by_brute_force(real, fake), abs=1e-3)


@pytest.mark.parametrize(
    ("fake", "options", "cause"),
    [(FAKE / 0, {}, "not finite"), (FAKE[:9], {}, "at least 10"), (FAKE[:20], {"num_neighbours": 20}, "20 neighbours")],
)
def test_rows_that_cannot_be_scored_give_nan_and_the_cause(fake, options, cause):
    values, (note,) = noted(fed(REAL, fake, **options).compute)
    assert all(value.isnan() for value in values.values())
    assert cause in note


def test_real_rows_with_many_copies_get_a_warning():
    _, (note,) = noted(fed(REAL[:, :3].sign(), FAKE[:, :3].sign()).compute)
    assert "900 real rows have 5 or more copies" in note


def test_one_of_the_four_can_be_the_value_and_all_can_be_plotted():
    metric = fed(REAL, FAKE)
    assert fed(REAL, FAKE, summary="recall").compute() == metric.compute()["recall"]
    assert [label.get_text() for label in metric.plot()[1].get_xticklabels()] == list(metric.compute())
    table = compare(REAL, {"far": FAKE + 1, "near": FAKE}, metrics=PRDC(summary="coverage"))
    assert (table.best, "coverage" in table.plot()[1][0].get_xlabel()) == ("near", True)


def test_labels_and_wrong_options_are_refused():
    with pytest.raises(ValueError, match="category labels"):
        functional.prdc(torch.arange(50), torch.arange(50))
    with pytest.raises(ValueError, match="num_neighbours"):
        PRDC(num_neighbours=0)


def test_it_is_saved_and_shares_rows_in_a_collection():
    expected, collection = fed(REAL, FAKE).compute(), MetricCollection([PRDC(), MAUVE()])
    collection.update(REAL, real=True)
    collection.update(FAKE, real=False)
    assert collection.compute().items() >= expected.items()
    assert loaded(PRDC(), saved(fed(REAL, FAKE))).compute() == expected
