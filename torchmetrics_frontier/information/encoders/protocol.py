"""What an encoder is."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from torchmetrics_frontier.information.encoders.heads import Head
from torchmetrics_frontier.information.encoders.training import Task, TrainingCurve
from torchmetrics_frontier.information.priors import Prior


class Encoder(ABC):
    """One rank fits it. Each builds another and loads the state, since a user's module may not pickle."""

    @abstractmethod
    def fit(self, task: Task) -> TrainingCurve: ...

    @abstractmethod
    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        """Distributions of the latents given `samples`, each with the name of its chart."""

    def fitted_state(self) -> dict[str, Any]:
        return vars(self)

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
