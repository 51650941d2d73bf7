"""The encoders' parts. A head that is no density would turn the bound into a mere estimate."""

import pytest
import torch
from scipy import stats

from benchmarks import channels
from benchmarks.operations import count
from tests.helpers.encoders import fed, noisy
from tests.helpers.kinds import normal
from torchmetrics_frontier import GILBO
from torchmetrics_frontier.gilbo.encoders.heads import StudentT
from torchmetrics_frontier.gilbo.encoders.shaper import Shape, Shaper


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def random_shaper(dims):
    shaper = Shaper(3, 2 * torch.eye(dims) + 0.4 * normal(dims, dims), normal(100, dims)).requires_grad_(False)
    for parameter in shaper.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return shaper


def test_a_shape_is_a_density_that_its_draws_follow_and_that_training_scores():
    shaper, grid = random_shaper(2), torch.cartesian_prod(*[torch.linspace(-10, 10, 300)] * 2)
    inputs, guess = normal(3).expand(len(grid), -1), normal(2, seed=1).expand(len(grid), -1)
    shape = Shape(shaper, inputs, guess)
    log_densities, draws = shape.log_density(grid)[:, -1], shape.sample()
    masses = log_densities.exp() * (20 / 299) ** 2
    assert masses.sum() == pytest.approx(1, abs=0.005)
    torch.testing.assert_close(draws.T @ draws / len(draws), (grid.T * masses) @ grid, atol=0.03, rtol=0.03)
    scores = shaper.score(inputs, shaper.cosines(guess), grid - guess, torch.zeros(()))
    torch.testing.assert_close(scores, log_densities.clamp(min=-7), atol=1e-3, rtol=0)


@pytest.mark.parametrize("dims", [1, 3, 32])
def test_an_axis_sees_the_earlier_axes_and_neither_itself_nor_later_ones(dims):
    shaper, inputs, along = random_shaper(dims), normal(50, 3), normal(50, dims)
    cosines = shaper.cosines(normal(50, dims, seed=1))
    before = torch.cat(shaper.bumps(inputs, cosines, along), 1)
    for axis in range(dims):
        after = torch.cat(shaper.bumps(inputs, cosines, along + torch.eye(dims)[axis]), 1)
        assert (after != before).flatten(1).any(1).tolist() == [other > axis for other in range(dims)]
        alone = torch.cat(shaper.bumps(inputs, cosines, along, axis), 1)
        torch.testing.assert_close(alone[0], before[axis], atol=1e-4, rtol=1e-4)


def test_the_student_t_is_scipys():
    mixing, log_sharpness, values = normal(3, 3).triu(1) + torch.eye(3), normal(3, seed=1) / 2, normal(20, 3)
    head = StudentT(torch.ones(40_000, 3), mixing, log_sharpness, 9.0)
    whitening = (mixing * log_sharpness.exp()).double()
    shape = (whitening @ whitening.T).inverse()
    expected = stats.multivariate_t([1, 1, 1], shape, 9).logpdf(values)
    few = StudentT(head.loc[:20], mixing, log_sharpness, 9.0)
    assert few.log_total(values).numpy() == pytest.approx(expected, abs=1e-4)
    assert few.log_density(values)[:, -1].numpy() == pytest.approx(expected, abs=1e-4)
    torch.testing.assert_close(head.sample().T.cov().double(), 9 / 7 * shape, atol=0.03 * shape.max(), rtol=0)


def test_far_apart_modes_are_found():
    samples, latents, truth = channels.directions(3000)
    report = fed(samples, latents).report()
    assert 0.6 * truth < report.value < truth


@pytest.mark.parametrize("seed", range(3))
def test_two_narrow_modes_are_found(seed):
    latents = normal(2000, 1, seed=seed)
    value = fed(latents.abs() + 0.01 * normal(2000, 1, seed=10 + seed), latents).compute()
    assert 3.0 < value < 4.1  # the truth is about ln 100 − ln 2


@pytest.mark.parametrize("seed", range(3))
def test_columns_in_other_units_lose_no_latent_that_a_regression_cannot_see(seed):
    latents = normal(2000, 4, seed=seed)
    samples = (latents.abs() + 0.1 * normal(2000, 4, seed=10 + seed)) * torch.logspace(0, 3, 4)
    assert min(fed(samples, latents).report().per_dimension) > 1.2


def test_the_scale_of_the_prior_does_not_matter():
    def report(scale):
        prior = torch.distributions.MultivariateNormal(torch.zeros(2), scale_tril=scale * torch.eye(2))
        metric, latents = GILBO(prior), normal(2000, 2)
        metric.update(latents[:, :1].abs() + 0.1 * normal(2000, 1, seed=1), scale * latents)
        return metric.report()

    plain = report(1.0)
    for scale in (1e-5, 1e5):
        assert report(scale).per_dimension == pytest.approx(plain.per_dimension, abs=0.25)


def test_a_fit_takes_few_operations():
    latents = normal(5000, 32)
    samples = torch.tanh(latents @ normal(32, 384) / 6) + 0.1 * normal(5000, 384, seed=1)
    assert count(fed(samples, latents).compute).operations < 40_000


def test_more_steps_add_no_wait_for_the_device():
    few, many = (count(fed(*noisy(300), max_steps=steps).compute) for steps in (60, 240))
    assert many.operations > 2 * few.operations
    assert many.waits == pytest.approx(few.waits, abs=5)
