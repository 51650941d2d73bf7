"""GILBO's encoders against known information."""

import math

import pytest
import torch
from torch import nn

from benchmarks import channels
from examples.fashion_mnist import VAE, trained
from tests.helpers.encoders import GaussianEncoder, fed, noisy
from tests.helpers.kinds import normal
from torchmetrics_frontier.functional import gilbo


@pytest.mark.parametrize("name", channels.TUNED)
def test_tight_and_valid(name):
    make, prior, share = channels.TUNED[name]
    samples, latents, truth = make(10_000, seed=0)
    report = fed(samples, latents, prior).report()
    assert min(share * truth, truth - 0.02) <= report.value <= truth + 3 * report.stderr
    assert sum(report.per_dimension) == pytest.approx(report.value, abs=1e-4)
    assert (report.num_pairs, report.num_scored) == (10_000, 2000)


def test_both_networks_read_a_decoder_better_than_the_regression_that_they_start_from(fashion_mnist):
    torch.manual_seed(0)
    model = trained(VAE(8), 20_000, max_epochs=1, accelerator="cpu")
    with torch.no_grad():
        pairs = model.sample(3000)
    linear, conv, default = (gilbo(*pairs, "normal", encoder=name, noise=0.1) for name in ("linear", "conv", None))
    assert min(conv, default) > linear + 0.1
    assert conv > 0.85 * default


@pytest.mark.parametrize("prior", ["normal", "uniform"])
def test_the_papers_encoder(prior):
    latents = normal(2000, 2) if prior == "normal" else torch.erf(normal(2000, 2) / 2**0.5)
    images = (latents > 0).float().repeat_interleave(32, 1).view(-1, 1, 8, 8)
    report = fed(images, latents, prior, encoder="conv", max_steps=100).report()
    assert 0.7 < report.value < 2 * math.log(2)


def test_the_papers_encoder_does_not_settle_on_the_prior_when_most_latents_are_unused():
    latents = torch.erf(normal(3000, 64) / 2**0.5)
    images = 0.5 + 0.1 * latents[:, :2].repeat_interleave(32, 1).view(-1, 1, 8, 8)
    assert gilbo(images + normal(1, 1, 8, 8), latents, "uniform", encoder="conv", max_steps=300) > 0.5


def test_a_generator_gives_fresh_pairs_stops_on_a_plateau_and_is_left_as_found():
    class Noisy(nn.BatchNorm1d):
        def forward(self, latents):
            return super().forward(latents) + torch.randn_like(latents)

    generator = Noisy(4)
    metric = fed(*noisy(400), generator=generator, encoder=lambda: GaussianEncoder(4, 4), max_steps=500_000)
    report = metric.report(num_train=1000)
    assert report.value == pytest.approx(2 * math.log(2), abs=3 * report.stderr)
    assert (report.num_scored, report.converged) == (400, True)
    assert (generator.training, generator.num_batches_tracked, generator.weight.grad) == (True, 0, None)
    assert report.training_curve.steps[-1] < 50_000
    assert "not shown to be above log N" in str(report)
