"""GILBO of whole arrays. It equals the class, and never runs a collective."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from torchmetrics_frontier import arguments
from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.exceptions import warn
from torchmetrics_frontier.functional.inputs import Feature, as_rows, extract
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.gilbo.pipeline import Generate, score
from torchmetrics_frontier.gilbo.recipe import DEFAULT_MAX_STEPS, EncoderOption, Recipe
from torchmetrics_frontier.isolation import call_frozen, plain_float32
from torchmetrics_frontier.rows import CPU, Rows, as_batch


def gilbo(
    samples: Any,
    latents: Any,
    prior: str | Distribution,
    *,
    feature: Feature | None = None,
    encoder: EncoderOption = None,
    generator: Feature | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    seed: int = 0,
    batch_size: int = 256,
) -> Tensor:
    """A lower bound, in nats, on the information that `samples` carry about their `latents`. See `GILBO`.

    Example:
        >>> import torch
        >>> z, noise = torch.randn(2, 5000, 4, generator=torch.Generator().manual_seed(0))
        >>> round(float(gilbo(z + noise, z, "normal", encoder="linear")), 1)  # the truth is 2·ln 2
        1.4
    """
    recipe = Recipe(prior, encoder, max_steps, seed)
    arguments.optional_callable("generator", generator)
    latent_rows = as_rows(as_latents(latents), "latents")
    sample_rows = Rows(batch.float() for batch in as_rows(samples, "samples", feature, batch_size).batches)
    check_pairing(len(sample_rows), len(latent_rows))
    device = sample_rows.first.device if sample_rows else CPU
    generate = generating(generator, generator_dtype(latents), feature)
    with plain_float32():
        scored = score(sample_rows, latent_rows.to(device), recipe, generate, World(device))
    warn(scored.notes)
    return as_output(scored.value, device)


def as_latents(latents: Any) -> Tensor:
    batch = as_batch(latents, "`latents`")
    if len(batch) and not batch.is_floating_point():
        raise TypeError(f"`latents` must be floating, since the prior is continuous; got {batch.dtype}.")
    return batch


def check_pairing(num_samples: int, num_latents: int) -> None:
    if num_samples != num_latents:
        raise ValueError(f"Each sample needs its latent, got {num_samples} samples and {num_latents} latents.")


def generator_dtype(latents: Any) -> torch.dtype:
    """The dtype in which a generator took these latents, and so will take fresh ones."""
    return latents.dtype if isinstance(latents, Tensor) and latents.is_floating_point() else torch.float32


def run_generator(generator: Feature, dtype: torch.dtype, latents: Tensor) -> Any:
    return call_frozen(generator, latents.to(dtype))


def generating(generator: Feature | None, dtype: torch.dtype, feature: Feature | None) -> Generate | None:
    """The map from latents to the features of their samples."""
    if generator is None:
        return None
    return lambda latents: extract(run_generator(generator, dtype, latents), feature, "generator(latents)")
