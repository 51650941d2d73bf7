"""Frontiers, MAUVE and PRD, against exact values, an optimizer and mauve-text."""

import math

import mauve
import numpy as np
import pytest
import torch
from scipy import optimize

from tests.helpers.counts import FAKE, REAL
from torchmetrics_frontier import Renyi
from torchmetrics_frontier import functional as F

P, Q = np.array([0.5, 0.3, 0.15, 0.05]), np.array([0.1, 0.2, 0.3, 0.4])


def frontier(real=REAL, fake=FAKE, **options):
    return F.divergence_frontier_from_counts(real, fake, estimator="plug-in", **options)


def test_exact_frontier_with_lambdas_ascending():
    curve = frontier(lambdas=[0.9, 0.1, 0.5])
    assert curve.lambdas.tolist() == [0.1, 0.5, 0.9]
    assert curve.diversity_error.tolist() == pytest.approx([0.721866257173, 0.196948815672, 0.011834109538], abs=1e-9)
    assert curve.quality_error.tolist() == pytest.approx([0.017547609922, 0.222629421674, 0.674362852132], abs=1e-9)


def test_summaries():
    curve = frontier()
    assert curve.lambdas.tolist() == pytest.approx(np.arange(1, 100) / 100)
    assert frontier(summary="diversity_error") == pytest.approx(curve.diversity_error.max())
    assert frontier(summary="quality_error") == pytest.approx(curve.quality_error.max())
    assert frontier(summary="midpoint", lambdas=4) == pytest.approx((0.196948815672 + 0.222629421674) / 2)


@pytest.mark.parametrize(
    ("name", "same"), [("kl", lambda t: t * t.log()), ("chi2", lambda t: (t - 1) ** 2), ("kl", Renyi(1))]
)
def test_other_spellings_of_a_divergence_agree(name, same):
    torch.testing.assert_close(frontier(divergence=same), frontier(divergence=name))


@pytest.mark.parametrize("inclusive", [True, False])
@pytest.mark.parametrize("alpha", [0.5, 1, 2, 5, math.inf])
def test_no_distribution_beats_the_renyi_frontier(alpha, inclusive):
    def error(side, r):
        """The divergence. At α = ∞, the log-ratios whose largest it is, so that the optimizer sees smooth functions."""
        a, b = (side, r) if inclusive else (r, side)
        if alpha in (1, math.inf):
            return a @ np.log(a / b) if alpha == 1 else np.log(a / b)
        return np.log((a**alpha * b ** (1 - alpha)).sum()) / (alpha - 1)

    curve = frontier(P, Q, divergence=Renyi(alpha, inclusive), lambdas=[0.3, 0.5, 0.7])
    for diversity, quality in zip(curve.diversity_error.tolist(), curve.quality_error.tolist(), strict=True):
        constraints = [
            {"type": "eq", "fun": lambda v: v[1:].sum() - 1},
            {"type": "ineq", "fun": lambda v, limit=diversity: limit - error(P, v[1:])},
            {"type": "ineq", "fun": lambda v: v[0] - error(Q, v[1:])},
        ]
        start, bounds = np.r_[3, P], [(1e-6, 5)] * 5
        best = optimize.minimize(lambda v: v[0], start, bounds=bounds, constraints=constraints, tol=1e-12)
        assert quality == pytest.approx(best.fun, abs=1e-6)


def test_exclusive_frontier_of_infinite_order_is_prd():
    prd = F.prd_from_counts(REAL, FAKE, num_angles=11)
    # Beyond the cells' extreme ratios PRD runs along an axis, where its points are no longer on the frontier.
    slopes = prd.slopes[2:-2]
    curve = frontier(divergence=Renyi(math.inf, inclusive=False), lambdas=1 / (1 + slopes))
    torch.testing.assert_close((-curve.quality_error).exp().flip(0), prd.precision[2:-2])
    torch.testing.assert_close((-curve.diversity_error).exp().flip(0), prd.recall[2:-2])


def test_exclusive_frontier_of_disjoint_supports_is_infinite():
    assert frontier([1, 0], [0, 1], divergence=Renyi(2, inclusive=False), summary="midpoint") == math.inf


@pytest.mark.parametrize("beta", [8, 1 / 8])
def test_prd_matches_its_definition(beta):
    precision, recall, slopes = (column.numpy() for column in F.prd_from_counts(REAL, FAKE))
    expected = np.minimum(slopes[:, None] * np.array(REAL) / 50, np.array(FAKE) / 40).sum(1)
    assert len(slopes) == 1001
    np.testing.assert_allclose([precision, recall], [expected, expected / slopes], atol=1e-12)
    f_beta = (1 + beta**2) * precision * recall / (beta**2 * precision + recall)
    assert F.prd_from_counts(REAL, FAKE, summary="f_beta", beta=beta) == pytest.approx(f_beta.max())
    assert F.prd_from_counts([1, 0], [0, 1], summary="f_beta", beta=beta) == 0


def test_equals_mauve_text_on_its_counts(gpt2_features):
    human, model = (side.astype(np.float32) for side in gpt2_features)
    peer = mauve.compute_mauve(p_features=human, q_features=model)
    counts = np.round(peer.p_hist * len(human)), np.round(peer.q_hist * len(model))
    assert F.mauve_from_counts(*counts) == pytest.approx(peer.mauve, abs=1e-6)
    assert F.mauve_from_counts(*counts, estimator="krichevsky-trofimov") == pytest.approx(peer.mauve_star, abs=1e-6)


def test_published_mauve_of_gpt2_xl(gpt2_features):
    values = [float(F.mauve(*gpt2_features, seed=seed)) for seed in range(5)]
    assert np.mean(values) == pytest.approx(0.7797, abs=0.03)
    assert np.std(values, ddof=1) < 0.008


@pytest.mark.parametrize("function", [F.divergence_frontier_from_counts, F.mauve_from_counts, F.prd_from_counts])
def test_only_the_integral_takes_the_jackknife(function):
    with pytest.raises(ValueError, match="not monotone"):
        function(REAL, FAKE, estimator="jackknife")
