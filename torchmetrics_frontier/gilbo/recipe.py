"""GILBO's options."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn
from torch.distributions import Distribution

from torchmetrics_frontier import arguments
from torchmetrics_frontier.gilbo.priors import check_prior

EncoderOption = str | Callable[[], nn.Module] | None
DEFAULT_MAX_STEPS = 1000


@dataclass(frozen=True, eq=False)
class Recipe:
    """Checked options."""

    prior: str | Distribution
    encoder: EncoderOption = None
    max_steps: int = DEFAULT_MAX_STEPS
    seed: int = 0

    def __post_init__(self) -> None:
        check_prior(self.prior)
        if isinstance(self.encoder, nn.Module):
            raise TypeError(
                "`encoder` must be a function that builds a module, such as `lambda: MyEncoder()`, got a module. "
                "Each fit needs a new one that has not seen the scored pairs."
            )
        if not callable(self.encoder):
            arguments.choice("encoder", self.encoder, (None, "linear", "conv"), "a function that builds a module")
        arguments.integer("max_steps", self.max_steps, 1, 10**9)
        arguments.seed(self.seed)

    def __deepcopy__(self, memo: dict[int, object]) -> "Recipe":
        """Nothing here changes, and a prior made from a model's parameters cannot be copied."""
        return self
