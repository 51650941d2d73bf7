"""GILBO of whole arrays. It equals the class, and never runs a collective."""

from typing import Any

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.data.inputs import Feature, as_pairs
from torchmetrics_frontier.data.sources import as_rows
from torchmetrics_frontier.functional.alone import fit_alone
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.information.generation import Circumstances, Generator
from torchmetrics_frontier.information.pipeline import estimate
from torchmetrics_frontier.information.priors import PriorOption
from torchmetrics_frontier.information.recipe import DEFAULT_MAX_STEPS, EncoderOption, Recipe


def gilbo(
    samples: Any,
    latents: Any,
    prior: PriorOption,
    *,
    feature: Feature | None = None,
    encoder: EncoderOption = None,
    generator: Feature | None = None,
    noise: float = 0.0,
    max_steps: int = DEFAULT_MAX_STEPS,
    seed: int = 0,
    batch_size: int = 256,
) -> Tensor:
    """A lower bound, in nats, on the information that `samples` carry about their `latents`.

    It is E[log e(z|x) − log p(z)] for an encoder e that is fitted on other pairs. `samples` have shape (n, ...), or
    are whatever `feature` takes, in batches of `batch_size`. `latents` are floating, of shape (n, ...). The other
    options are those of `GILBO`.

    Raises:
        ValueError: If an option is out of range, the lengths differ, or the latents do not follow the prior.
        TypeError: If an option or an input has the wrong type.

    Example:
        >>> import torch
        >>> z, noise = torch.randn(2, 5000, 4, generator=torch.Generator().manual_seed(0))
        >>> round(float(gilbo(z + noise, z, "normal", encoder="linear")), 1)  # the truth is 2·ln 2
        1.4
    """
    recipe = Recipe(prior, encoder, noise, max_steps, seed)
    arguments.optional_callable("generator", generator)
    pairs = as_pairs(as_rows(samples, "samples", feature, batch_size), latents)
    fresh = None if generator is None else Generator(generator, feature, Circumstances.of(samples, latents))
    device = pairs["samples"].device
    bound = fit_alone(lambda rows, world: estimate(rows, recipe, fresh, world), pairs, device)
    return as_output(bound.value, device)
