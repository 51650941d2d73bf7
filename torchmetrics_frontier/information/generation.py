"""A user's generator, as a source of fresh pairs."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.isolation import call_frozen
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.information.split import Split


@dataclass(frozen=True)
class Generator:
    """`function` maps latents in `dtype` to samples, and `feature` maps those to rows."""

    function: Feature
    dtype: torch.dtype
    feature: Feature | None

    def generate(self, latents: Tensor, split: Split) -> tuple[Any, Tensor]:
        """The samples of flattened `latents`, and their rows."""
        # Copies, since the generator may write to its input and reuse its output.
        samples = call_frozen(self.function, latents.view(-1, *split.latent_shape).to(self.dtype, copy=True))
        samples = samples.clone() if isinstance(samples, Tensor) else samples
        rows = extract(samples, self.feature, "generator(latents)")
        if len(rows) != len(latents) or rows[0].numel() != math.prod(split.sample_shape):
            raise ValueError(
                f"`generator` must give samples like those that were fed, of shape {split.sample_shape}. "
                f"For {len(latents)} latents it gave shape {tuple(rows.shape)}."
            )
        # Zeroing a rare overflow only changes what the encoder learns from, so the bound stays valid.
        return samples, rows.to(latents).reshape(len(rows), -1).nan_to_num(0.0, 0.0, 0.0)


def dtype_of(latents: Any) -> torch.dtype:
    """The dtype in which a generator took these latents, and so will take fresh ones."""
    return latents.dtype if isinstance(latents, Tensor) and latents.is_floating_point() else torch.float32
