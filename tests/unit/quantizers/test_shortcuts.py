"""Each fast path against the plain computation that it stands for."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.cluster import hierarchy
from scipy.cluster.vq import kmeans2

from benchmarks import accuracy, cases
from torchmetrics_frontier import MAUVE, FrontierIntegral
from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers import kmeans
from torchmetrics_frontier.quantizers.kmeans import Shortlists
from torchmetrics_frontier.quantizers.learned.mixture import _merged
from torchmetrics_frontier.quantizers.learned.permutation import Hands


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def report(metric, real, fake):
    metric.update(real, real=True)
    metric.update(fake, real=False)
    return metric.report()


@pytest.mark.parametrize("shape", [(3, 5, 7), (1024, 131, 215), (1, 3000, 3001), (5000, 2000, 1)])
def test_products_are_right_and_do_not_depend_on_the_place_of_a_row(shape):
    rows, matrix = normal(*shape[:2]), normal(*shape[1:], seed=1)
    result = linalg.product(rows, matrix)
    torch.testing.assert_close(result.double(), rows.double() @ matrix.double(), atol=1e-3, rtol=0)
    assert linalg.product(rows.flip(0), matrix).flip(0).equal(result)


@pytest.mark.parametrize("decay", [0.0, 0.6, 1.0, 4.0])
def test_leading_axes_hold_the_share_in_about_as_few_as_exact_ones(decay):
    rows = normal(2000, 600) * torch.arange(1, 601) ** -decay
    rows -= rows.mean(0)
    exact = np.linalg.svd(rows.double().numpy(), compute_uv=False) ** 2
    needed = np.searchsorted(exact.cumsum(), 0.9 * exact.sum()) + 1
    axes = linalg.principal_axes(rows, torch.float32, 0.9)[1]
    assert needed <= axes.shape[1] <= 1.05 * needed
    assert (rows @ axes).square().sum() >= 0.8999 * exact.sum()
    torch.testing.assert_close(axes.T @ axes, torch.eye(axes.shape[1]), atol=1e-4, rtol=0)


POINTS = {
    "two columns": lambda: normal(10_000, 2),
    "flat spectrum": lambda: normal(10_000, 64),
    "modes": lambda: torch.from_numpy(cases.embeddings(10_000, 128)[0]),
    "wide columns last": lambda: normal(10_000, 64) * torch.arange(64, 0, -1) ** -1.0,
    "heavy tails": lambda: normal(10_000, 8) / normal(10_000, 1, seed=1),
    "collapsed": lambda: (normal(10_000, 8) * torch.where(torch.arange(10_000) % 2 > 0, 1e-3, 1)[:, None]).double(),
}


@pytest.mark.parametrize("name", POINTS)
def test_shortlists_keep_nearly_every_nearest_centre(name):
    points = POINTS[name]()
    nearest = Shortlists.of(points, points[:512]).nearest
    centres = kmeans.lloyd(points, points.new_ones(len(points)), points[:512], nearest)[0]
    exact = torch.cdist(points.double(), centres.double()).argmin(1)
    assert (nearest(centres) != exact).float().mean() < 0.02


def test_mauve_is_the_same_without_shortlists(monkeypatch):
    sides = cases.embeddings(6000, 64)
    fast = report(MAUVE(), *sides)
    monkeypatch.setattr(kmeans, "MIN_CENTRES", 10**9)
    assert fast.value == pytest.approx(report(MAUVE(), *sides).value, abs=0.01)
    assert report(MAUVE(quantizer=fast.quantizer), *sides).real_counts == fast.real_counts


@pytest.mark.filterwarnings("ignore:One of the clusters is empty")
@pytest.mark.parametrize("name", POINTS)
def test_four_long_strides_come_as_close_to_the_points_as_six_plain_steps(name):
    points, ratios = POINTS[name](), []
    for starts in points[:600].split(100):
        nearest = kmeans.search_from(points, starts)
        ours = kmeans.lloyd(points, points.new_ones(len(points)), starts, nearest)[0]
        plain = torch.from_numpy(kmeans2(points.numpy(), starts.numpy(), 6, minit="matrix")[0])
        ratios.append(
            torch.cdist(points, ours).amin(1).square().sum() / torch.cdist(points, plain).amin(1).square().sum()
        )
    assert np.mean(ratios) < 1.015


def test_merging_many_pairs_at_once_gives_the_tree_of_scipy():
    centres, counts = normal(60, 5).double().numpy(), 1 + np.arange(60) % 3
    theirs = hierarchy.ward(centres.repeat(counts, 0))
    for size, ours in zip((2, 7, 30), _merged(centres @ centres.T, 1.0 * counts, [2, 7, 30]).T, strict=True):
        assert len(set(zip(ours.repeat(counts), hierarchy.fcluster(theirs, size, "maxclust"), strict=True))) == size
        assert len(set(ours)) == size


def test_sums_of_outer_products_by_group():
    rows, groups = normal(200, 7), torch.arange(200) % 5 * 2
    expected = torch.stack([rows[groups == group].T @ rows[groups == group] for group in range(10)])
    torch.testing.assert_close(linalg.group_products(rows, groups, 10), expected)


@pytest.mark.parametrize("quantizer", ["auto", "kmeans"])
@pytest.mark.parametrize("width", [1, 200])
def test_fits_that_work_in_place_leave_the_stored_rows_alone(quantizer, width):
    sides = normal(2, 300, width)
    for metric in (FrontierIntegral(quantizer=quantizer), MAUVE()):
        report(metric, *sides)
        assert torch.stack([metric.metric_state[side][0] for side in ("real", "fake")]).equal(sides)


@pytest.mark.parametrize("num_strata", [1, 3, 500])
def test_hands_hold_every_row_once_and_keep_sides_and_strata_apart(num_strata):
    rng = np.random.default_rng(0)
    counts, strata = rng.poisson([[0.5], [0.9]], (2, 5000)), rng.integers(num_strata, size=5000)
    hands = Hands.of(counts, strata, rng)
    for side in range(2):
        assert (np.bincount(hands.rows, hands.counts * hands.sides[side, hands.holders], 5000) == counts[side]).all()
    assert len(set(zip(hands.decks[hands.holders], strata[hands.rows], strict=True))) == len(set(hands.decks))
    assert num_strata == 500 or len(hands.decks) < 600
    np.testing.assert_allclose(hands.deal(rng).sum(0), 0, atol=1e-2)


def test_p_values_from_hands_are_uniform_if_the_sides_are_equal():
    """Unequal sides, with rows that repeat."""
    draws = (normal(800, 3, seed=seed).round(decimals=1).tensor_split([520]) for seed in range(40))
    assert stats.kstest([accuracy.p_value(sides) for sides in draws], "uniform").pvalue > 0.01


@pytest.mark.parametrize("make", [MAUVE, lambda: FrontierIntegral(quantizer="kmeans")], ids=["MAUVE", "k-means"])
def test_counts_do_not_depend_on_the_number_of_threads(make, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    sides, counts, products = cases.embeddings(5200, 520), set(), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        products.append(normal(2048, 520).T @ normal(2048, 120))
    if not torch.equal(*products):
        pytest.skip("this processor's own products depend on the threads, as MKL's do on Intel's")
    for threads in (1, 2):
        torch.set_num_threads(threads)
        counts.add(report(make(), *sides).real_counts)
    assert len(counts) == 1
