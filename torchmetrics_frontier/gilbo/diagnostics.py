"""Checks of the fitted encoder: its calibration, and the paper's consistency check."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.gilbo.encoders.protocol import Posterior
from torchmetrics_frontier.gilbo.model import Generator, Model
from torchmetrics_frontier.gilbo.split import in_order

_MAX_PAIRS = 1024
_NUM_DRAWS = 99


class Calibration(NamedTuple):
    """How often the true latent is in the encoder's region of each `nominal` probability.

    Attributes:
        nominal: The probabilities of the regions.
        observed: The shares of the latents in them. Above `nominal` the encoder is too wide, and below it too sure.
    """

    nominal: Tensor
    observed: Tensor


class Consistency(NamedTuple):
    """What survives when a sample is encoded and generated again.

    Attributes:
        samples: Those that the check started from.
        regenerated: Those made from a latent drawn from each one's encoding.
        symmetrized_kl: The divergence between the encodings of the two, in nats.
    """

    samples: Tensor
    regenerated: Tensor
    symmetrized_kl: Tensor


def calibration(model: Model, seed: int, world: World) -> Calibration:
    """Rank each held-out latent's score among those of the encoder's own draws. Calibrated ranks are uniform."""
    samples, latents = model.split.samples, model.split.latents

    def send() -> tuple[Integers, Tensor | None]:
        indices, positions = model.split.local(model.first_scored, model.first_scored + _MAX_PAIRS, world)
        return indices, torch.cat([latents.take(positions), samples.take(positions)], 1) if len(indices) else None

    def rank(parts: list[tuple[Integers, Tensor | None]]) -> Calibration:
        pairs, dims = in_order(parts), model.prior.dims
        with seeded(world.device, seed, 2):
            posterior = model(pairs[:, dims:].contiguous())
            candidates = [pairs[:, :dims], *(posterior.sample() for _ in range(_NUM_DRAWS))]
            scores = torch.stack([posterior.log_ratio(candidate)[:, -1] for candidate in candidates])
            # Tables give many latents one score. The noise breaks those ties at random.
            scores += 1e-3 * torch.randn_like(scores)
        ranks = (scores[1:] > scores[0]).sum(0)
        places = torch.arange(0, _NUM_DRAWS + 2, 5, device=ranks.device)
        return Calibration(places / (_NUM_DRAWS + 1), (ranks < places[:, None]).float().mean(1))

    return world.reduce(send, rank)


def consistency(model: Model, generator: Generator, given: Any, count: int, seed: int, world: World) -> Consistency:
    """Generate or take the `given` samples, encode, draw a latent, regenerate and encode again."""

    if world.size > 1:
        world.run(generator.require_whole)

    def encode(latents: Tensor) -> tuple[Any, Posterior]:
        samples, rows = generator.generate(latents, model.split)
        return samples, model(rows)

    def kl(first: Posterior, second: Posterior) -> Tensor:
        draws = (first.sample() for _ in range(_NUM_DRAWS))
        return torch.stack([(first.log_ratio(z) - second.log_ratio(z))[:, -1] for z in draws]).mean(0)

    def check(_: list[None]) -> Consistency:
        with seeded(world.device, seed, 3):
            if given is None:
                samples, first = encode(model.prior.sample(count))
            else:
                samples, first = given, model(generator.rows_of(given, model.split, "`samples`", world.device))
            regenerated, second = encode(first.sample())
            return Consistency(samples, regenerated, ((kl(first, second) + kl(second, first)) / 2).clamp(min=0))

    return world.reduce(lambda: None, check)
