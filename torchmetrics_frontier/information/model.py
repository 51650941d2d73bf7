"""The fitted encoder with the pairs that it may score, and the bound that they give."""

import math
from dataclasses import dataclass
from itertools import compress

from torch import Tensor

from torchmetrics_frontier.information.encoders.mixture import Posterior
from torchmetrics_frontier.information.encoders.protocol import Encoder
from torchmetrics_frontier.information.encoders.training import TrainingCurve
from torchmetrics_frontier.information.priors import Prior
from torchmetrics_frontier.information.split import Split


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
