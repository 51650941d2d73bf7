"""GILBO against generators whose information is known."""

import math

import pytest
import torch
from torch import distributions as D
from torch import nn

from benchmarks import channels
from tests.helpers.encoders import GaussianEncoder, fed, noisy
from tests.helpers.kinds import PAIRED, normal
from torchmetrics_frontier import GILBO, FrontierWarning
from torchmetrics_frontier.functional import gilbo


def drawn(prior, n, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return prior.sample((n,))


@pytest.mark.parametrize("dims", [1, 8])
@pytest.mark.parametrize("prior", ["normal", "uniform"])
def test_half_precision_latents_give_no_more_than_they_hold(prior, dims):
    uniform = torch.rand(6000, dims, generator=torch.Generator().manual_seed(0), dtype=torch.bfloat16) * 2 - 1
    latents = normal(6000, dims).bfloat16() if prior == "normal" else uniform
    many = normal(10**6).bfloat16() if prior == "normal" else uniform
    held = dims * float(torch.special.entr(many.float().unique(return_counts=True)[1] / many.numel()).sum())
    samples = latents.float() @ normal(dims, 16)
    report = fed(samples, latents, prior, max_steps=100).report()
    assert 0.8 * held < report.value < held + 3 * report.stderr
    assert gilbo(samples.flip(0), latents.float().flip(0), prior, max_steps=100) == pytest.approx(
        report.value, abs=1e-4
    )


@pytest.mark.parametrize("has_generator", [False, True])
def test_noise_gives_a_deterministic_generator_a_finite_value(has_generator):
    """With a share s of unit latents' spread, each holds ln(1 + 1/s²)/2."""
    latents = normal(6000, 4)
    options = {"noise": 0.5, "encoder": "linear", "generator": (lambda z: 30 * z + 7) if has_generator else None}
    assert gilbo(30 * latents + 7, latents, "normal", **options) == pytest.approx(2 * math.log(5), abs=0.12)


def test_with_noise_stored_images_give_their_number_and_the_report_claims_no_more():
    latents = normal(8000, 8)
    images = normal(100, 200, seed=1)[(torch.special.ndtr(latents[:, 0]) * 100).long().clamp(max=99)]
    report = fed(images + 0.01 * latents.repeat(1, 25), latents, noise=0.3, max_steps=600).report(num_train=100)
    assert report.value == pytest.approx(math.log(100), rel=0.2)
    assert "`CopyRate` does" in str(report)


def test_noise_and_rounding_do_not_depend_on_the_ranks(groups):
    samples, latents = noisy(400, 1)
    data, options = (samples.round(), latents.bfloat16()), {"noise": 0.2, "encoder": "linear"}
    values = groups[2].run(lambda rank: float(PAIRED.fed(*(rows[rank::2] for rows in data), **options).compute()))
    assert values == pytest.approx([PAIRED.expected(*data, **options)] * 2, abs=1e-5)


def test_information_per_latent():
    samples, latents, _ = channels.memorizer(4000, 3)
    report = fed(samples, latents, max_steps=10).report()
    assert report.per_dimension == pytest.approx([math.log(2)] * 3 + [0] * 13, abs=0.03)


def test_repeated_pairs_count_once_and_repeated_latents_do_not_leak():
    samples, latents, _ = channels.independent(500)
    samples, latents = torch.tensor(samples), torch.tensor(latents)
    assert gilbo(samples.repeat(4, 1), latents.repeat(4, 1), "normal") == gilbo(samples, latents, "normal")
    near_copies = samples.repeat(4, 1) + 1e-3 * normal(2000, 64)
    assert gilbo(near_copies, latents.repeat(4, 1), "normal") < 0.05


@pytest.mark.parametrize("row", range(5))
def test_one_outlier_moves_it_little(row):
    samples, latents, _ = channels.linear_channel(5000, 8, 64, squash=True)
    expected = float(gilbo(samples, latents, "normal", max_steps=50))
    samples[row] *= 100 if row % 2 else 1e37
    assert gilbo(samples, latents, "normal", max_steps=50) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e4)])
def test_offset_and_scale_do_not_matter(scale, offset):
    samples, latents = noisy(2000)
    moved = torch.cat([samples * scale + offset, torch.full((2000, 3), 7.0)], 1)
    assert PAIRED.expected(moved, latents) == pytest.approx(PAIRED.expected(samples, latents), abs=0.02)


@pytest.mark.parametrize("n", [50, 2000])
def test_degenerate_generators_are_finite(n):
    latents = normal(n, 4)
    assert PAIRED.expected(torch.ones(n, 5), latents) == pytest.approx(0, abs=20 / n)
    assert 20 < PAIRED.expected(latents @ normal(4, 3000), latents) < 4 * 11


def test_latents_wider_than_the_pairs_are_many():
    latents = normal(200, 2, 32, 32)
    assert PAIRED.expected(normal(200, 8, seed=1), latents) == pytest.approx(0, abs=0.1)


COVARIANCE = torch.tensor([[1.0, 0.9], [0.9, 1.0]])
PRIORS = {
    "shifted normal": D.Normal(torch.tensor([3.0, -2.0]), torch.tensor([0.1, 5.0])),
    "unit uniform": D.Independent(D.Uniform(torch.zeros(2), torch.full((2,), 0.3)), 1),
    "exponential": D.Exponential(torch.ones(2)),
    "beta": D.Beta(torch.full((2,), 0.5), torch.full((2,), 2.0)),
    "student": D.StudentT(torch.full((2,), 2.0)),
    "correlated": D.MultivariateNormal(torch.zeros(2).double(), COVARIANCE.double()),
    "simplex": D.Dirichlet(torch.ones(3)),
    "mixture": D.MixtureSameFamily(D.Categorical(torch.ones(2)), D.Independent(D.Normal(3 * torch.eye(2), 1.0), 1)),
}


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_any_continuous_prior(prior):
    latents = drawn(prior, 4000)
    one_bit = (latents[:, :1] > latents[:, 0].median()).float()
    metric = fed(one_bit, latents, prior, max_steps=100)
    report = metric.report()
    assert 0.25 < report.value < math.log(2) + 3 * report.stderr
    calibration = metric.calibration()
    torch.testing.assert_close(calibration.observed, calibration.nominal, atol=0.15, rtol=0)
    assert gilbo(normal(4000, 3, seed=9), latents.bfloat16(), prior, encoder="linear") == pytest.approx(0, abs=0.03)


def test_a_correlated_prior_gives_its_closed_form():
    latents = drawn(PRIORS["correlated"], 10_000)
    value = gilbo(latents + normal(10_000, 2, seed=1), latents, PRIORS["correlated"], encoder="linear")
    assert value == pytest.approx(float(torch.logdet(torch.eye(2) + COVARIANCE)) / 2, abs=0.06)


@pytest.mark.parametrize("prior", ["normal", D.Normal(0.0, 1.0), D.Normal(torch.zeros(4), 1.0)])
def test_latents_shaped_like_images(prior):
    samples, latents = noisy(500)
    assert PAIRED.expected(samples, latents[:, :, None, None], prior=prior) == PAIRED.expected(samples, latents)


@pytest.mark.parametrize(
    ("change", "prior"),
    [
        (lambda z: 0.7 * z, "normal"),
        (lambda z: torch.erf(z / 2**0.5), "normal"),
        (lambda z: torch.erf(z / 2**0.5) * 3**0.5, "normal"),
        (lambda z: z / z.norm(dim=1, keepdim=True) * 4, "normal"),
        (lambda z: torch.cat([z[:, :1], z[:, :-1]], 1), "normal"),
        (lambda z: z + torch.eye(16)[3], "normal"),
        (lambda z: z, "uniform"),
        (torch.special.ndtr, "uniform"),
    ],
)
def test_latents_that_do_not_follow_the_prior_raise(change, prior):
    with pytest.raises(ValueError, match="do not follow the declared prior"):
        gilbo(normal(1000, 4, seed=1), change(normal(1000, 16)), prior)


@pytest.mark.parametrize("dims", [1, 2, 64])
@pytest.mark.parametrize("n", [60, 20_000])
def test_a_right_prior_never_trips_the_check(n, dims):
    uniform = drawn(D.Uniform(-torch.ones(dims), 1), n)
    for latents, prior in ((normal(n, dims), "normal"), (uniform, "uniform")):
        for dtype in (torch.float32, torch.bfloat16):
            assert gilbo(normal(n, 2, seed=1), latents.to(dtype), prior, encoder="linear") < 0.02 + 20 / n


def test_uniform_latents_on_a_coarse_grid_add_no_information():
    latents = torch.randint(256, (5000, 128), generator=torch.Generator().manual_seed(0)) / 128 - 1
    assert gilbo(normal(5000, 4), latents, "uniform", max_steps=100) == pytest.approx(0, abs=0.02)


def test_mistakes_raise_and_lose_nothing():
    for prior in ("gaussian", D.Bernoulli(0.5), D.Categorical(torch.ones(3))):
        with pytest.raises(ValueError, match="prior"):
            GILBO(prior)
    with pytest.raises(ValueError, match="noise"):
        GILBO("normal", noise=-1)
    with pytest.raises(TypeError, match="builds a module"):
        GILBO("normal", encoder=nn.Linear(1, 1))
    metric = PAIRED.fed(*noisy(100))
    with pytest.raises(ValueError, match="5 samples and 4 latents"):
        metric.update(normal(5, 4), normal(4, 4))
    with pytest.raises(ValueError, match="width 3"):
        metric.update(normal(5, 4), normal(5, 3))
    with pytest.raises(TypeError, match="floating"):
        metric.update(normal(5, 4), torch.arange(5))
    assert metric.compute() == PAIRED.expected(*noisy(100))
    for options, message in [
        ({"prior": D.Normal(torch.zeros(3), 1.0)}, "does not fit"),
        ({"encoder": "conv"}, "takes images"),
        ({"encoder": lambda: GaussianEncoder(4, 3)}, "does not fit"),
        ({"generator": lambda z: z[:, :2]}, "like those that were fed"),
    ]:
        with pytest.raises(ValueError, match=message):
            PAIRED.expected(*noisy(100), **options)


def test_too_few_pairs_are_nan():
    with pytest.warns(FrontierWarning, match="got 20"):
        assert gilbo(*noisy(20), "normal").isnan()


def test_a_users_encoder_is_never_trained_in_place():
    module = GaussianEncoder(4, 4)
    weight = module.weight.clone()
    assert gilbo(*noisy(5000), "normal", encoder=lambda: module) == pytest.approx(2 * math.log(2), abs=0.12)
    assert module.weight.equal(weight)


def test_a_loose_bound_is_not_read_as_simple_or_memorizing():
    samples, latents, _ = channels.linear_channel(2000, 8, 64)
    landmarks = {"num_classes": 10, "num_train": 5000, "entropy_bound": 80.2}
    loose = fed(samples, latents, encoder=lambda: GaussianEncoder(64, 8), max_steps=5).report(**landmarks)
    assert (loose.converged, loose.exceeds) == (False, ())
    assert "memoriz" not in str(loose)
    assert str(loose).count("nothing follows") == 4
    tight = fed(samples, latents, encoder="linear").report(**landmarks)
    assert tight.exceeds == ("log C", "log N")
    assert tight.bits == pytest.approx(tight.value / math.log(2))


def test_calibration_and_consistency_match_closed_forms():
    metric = fed(*noisy(10_000), encoder="linear")
    calibration = metric.calibration()
    torch.testing.assert_close(calibration.observed, calibration.nominal, atol=0.05, rtol=0)
    # Both encodings are N(x/2, 1/2), and each coordinate of x − x' has variance 2.
    consistency = metric.consistency(lambda z: z + torch.randn_like(z), num_samples=1000)
    assert consistency.symmetrized_kl.mean() == pytest.approx(4 * 0.5, rel=0.1)
    real = metric.consistency(lambda z: z + torch.randn_like(z), samples=2**0.5 * normal(1000, 4, seed=3))
    assert (real.samples.equal(2**0.5 * normal(1000, 4, seed=3)), real.symmetrized_kl.mean()) == (
        True,
        pytest.approx(2, rel=0.1),
    )
    assert consistency.regenerated.shape == consistency.samples.shape == (1000, 4)


def test_calibration_shows_an_encoder_that_is_too_sure():
    class TooSure(nn.Linear):
        def forward(self, samples):
            return D.Normal(samples / 2 + 0 * super().forward(samples), 0.6)  # the posterior's scale is 0.71

    calibration = fed(*noisy(5000), encoder=lambda: TooSure(4, 4), max_steps=1).calibration()
    assert (calibration.nominal - calibration.observed).max() > 0.05


def test_a_generator_that_is_assigned_later_takes_effect():
    metric = PAIRED.fed(*noisy(200))
    assert metric.report().num_scored == 40
    metric.generator = lambda latents: latents + torch.randn_like(latents)
    assert metric.report().num_scored == 200


def test_outliers_do_not_break_a_users_encoder():
    samples, latents = noisy(1000)
    samples[:10] *= 1e4
    assert 0.9 < gilbo(samples, latents, "normal", encoder=lambda: GaussianEncoder(4, 4)) < 1.6


def test_a_generator_function_gets_the_dtype_of_the_fed_latents():
    weight, latents = normal(2, 3).double(), normal(100, 2).double()
    metric = fed(latents @ weight, latents, generator=lambda z: z @ weight, encoder="linear")
    assert metric.compute() > 10
    assert metric.consistency().samples.dtype == torch.float64


def test_a_metric_with_a_learned_prior_can_be_cloned():
    prior = D.Normal(0.0, nn.Parameter(torch.zeros(4)).exp())
    assert PAIRED.fed(*noisy(200), prior=prior).clone().compute() == PAIRED.expected(*noisy(200))
