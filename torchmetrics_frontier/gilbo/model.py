"""The fitted encoder with the pairs that it may score, any generator of fresh ones, and the bound that they give."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.closures import needs_all_ranks
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import HALF_DTYPES, call_frozen
from torchmetrics_frontier.data.inputs import Feature, as_numbers, extract
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder, Posterior
from torchmetrics_frontier.gilbo.encoders.training import TrainingCurve
from torchmetrics_frontier.gilbo.priors import Prior
from torchmetrics_frontier.gilbo.split import Split

SHARDED_GENERATOR = (
    "GILBO calls `generator` and its `feature` on one rank, where a sharded or DDP module would wait for the others. "
    "Leave `generator` out, or give it a whole, unwrapped copy of the model."
)


@dataclass(frozen=True)
class Model:
    """e(z|x). No part of the fit has seen the pairs of `split` from `first_scored` on."""

    encoder: Encoder
    log_weights: Tensor
    ceiling: float
    curve: TrainingCurve
    prior: Prior
    split: Split
    first_scored: int
    validation_score: float

    @property
    def used_generator(self) -> bool:
        return self.first_scored == 0

    def __call__(self, samples: Tensor) -> Posterior:
        heads, is_used = self.encoder.heads(samples, self.prior), self.log_weights.isfinite()
        return Posterior(
            list(compress(heads, is_used[1:].tolist())), self.log_weights[is_used], self.prior, len(samples)
        )


@dataclass(frozen=True)
class Bound:
    """What the pipeline has found. Without a `model` the pairs could not be scored, and `notes` says why."""

    notes: list[str]
    num_pairs: int = 0
    num_scored: int = 0
    value: float = math.nan
    stderr: float = math.nan
    per_dimension: tuple[float, ...] | None = None
    model: Model | None = None


@dataclass(frozen=True)
class Circumstances:
    """How the pairs that were fed were made. Fresh ones are made alike, or the encoder would learn another channel."""

    dtype: torch.dtype = torch.float32
    device: torch.device = CPU
    autocast: torch.dtype | None = None

    @classmethod
    def of(cls, samples: Any, latents: Any) -> Circumstances:
        dtype, device = (latents.dtype, latents.device) if isinstance(latents, Tensor) else (torch.float32, CPU)
        kind = samples.device.type if isinstance(samples, Tensor) else device.type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            return cls(dtype, device, torch.get_autocast_dtype(kind))
        # Full latents give half samples only under autocast, also if it has ended by now.
        was_autocast = getattr(samples, "dtype", None) in HALF_DTYPES and dtype not in HALF_DTYPES
        return cls(dtype, device, samples.dtype if was_autocast else None)


@dataclass(frozen=True)
class Generator:
    """`function` maps latents to samples, and `feature` maps those to rows."""

    function: Feature
    feature: Feature | None
    circumstances: Circumstances

    def require_whole(self) -> None:
        if needs_all_ranks(self.function) or needs_all_ranks(self.feature):
            raise ValueError(SHARDED_GENERATOR)

    def generate(self, latents: Tensor, split: Split) -> tuple[Any, Tensor]:
        """The samples of flattened `latents`, and their rows."""
        how = self.circumstances
        # Copies, since the generator may write to its input and reuse its output.
        given = latents.view(-1, *split.latent_shape).to(how.dtype, copy=True).to(how.device)
        samples = call_frozen(self.function, given, how.autocast)
        samples = samples.clone() if isinstance(samples, Tensor) else samples
        is_half = how.autocast is not None and getattr(samples, "dtype", None) in HALF_DTYPES
        rows = self.rows_of(samples.float() if is_half else samples, split, "`generator`", latents.device)
        if len(rows) != len(latents):
            raise ValueError(f"`generator` must give one sample for each latent, got {len(rows)} for {len(latents)}.")
        return samples, rows

    def rows_of(self, samples: Any, split: Split, origin: str, device: torch.device) -> Tensor:
        """As the encoder sees those that were fed: in their frame, and with their noise."""
        frame, rows = split.sets["samples"].frame, as_numbers(extract(samples, self.feature, "samples"))
        try:
            frame.layout.joined(rows.layout, "what was fed", f"what {origin} gives")
        except ValueError as error:
            raise ValueError(f"{origin} must give samples like those that were fed. {error}") from None
        # Zeroing a rare overflow only changes what the encoder learns from, so the bound stays valid.
        flat = frame(rows.to(device)).as_tensor().reshape(len(rows), -1).nan_to_num(0.0, 0.0, 0.0)
        return flat + split.deviation * torch.randn_like(flat) if split.deviation else flat
