"""GILBO's options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import nn

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.gilbo.encoders.conv import ConvEncoder
from torchmetrics_frontier.gilbo.encoders.default import DefaultEncoder
from torchmetrics_frontier.gilbo.encoders.linear import LinearEncoder
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder
from torchmetrics_frontier.gilbo.encoders.user import UserEncoder
from torchmetrics_frontier.gilbo.priors import Prior, PriorOption, check_prior

EncoderOption = Literal["linear", "conv"] | Callable[[], nn.Module] | None


@dataclass(frozen=True, eq=False)
class Recipe:
    """Checked options."""

    prior: PriorOption
    encoder: EncoderOption
    noise: float
    max_steps: int | None
    seed: int

    def __post_init__(self) -> None:
        check_prior(self.prior)
        if isinstance(self.encoder, nn.Module):
            raise TypeError(
                "`encoder` must be a function that builds a module, such as `lambda: MyEncoder()`, got a module. "
                "Each fit needs a new one that has not seen the scored pairs."
            )
        if not callable(self.encoder):
            arguments.choice("encoder", self.encoder, (None, "linear", "conv"), "a function that builds a module")
        if isinstance(self.noise, bool) or self.noise != 0:
            arguments.between("noise", self.noise)
        if self.max_steps is not None:
            arguments.integer("max_steps", self.max_steps, 1, 10**9)
        arguments.seed(self.seed)

    def build_encoder(self, sample_shape: tuple[int, ...], prior: Prior) -> Encoder:
        """A new encoder that has seen no pairs."""
        if callable(self.encoder):
            return UserEncoder(self.encoder, sample_shape).to(prior.device)
        if self.encoder == "conv":
            return ConvEncoder(sample_shape)
        return LinearEncoder() if self.encoder == "linear" else DefaultEncoder()

    def __deepcopy__(self, memo: dict[int, object]) -> Recipe:
        """Nothing here changes, and a prior made from a model's parameters cannot be copied."""
        return self
