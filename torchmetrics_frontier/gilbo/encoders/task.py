"""The pairs that an encoder learns from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchmetrics_frontier.gilbo.encoders.views import Standardized
from torchmetrics_frontier.gilbo.priors import Prior

Tensors = tuple[Tensor, ...]
#: So many batches are drawn or gathered at once.
_BATCHES_AT_ONCE = 8


@dataclass(frozen=True)
class Task:
    """Samples and latents, or what `map` has made of them. `draw` makes fresh ones, if there is a generator."""

    train: Tensors
    validation: Tensors
    prior: Prior
    max_steps: int | None
    draw: Callable[[int], Tensors] | None

    def map(self, function: Callable[..., Tensors], *of_training: object) -> Task:
        """The training pairs get further arguments, since what was fitted on them must leave each one out."""
        draw, train = self.draw, function(*self.train, *of_training)
        fresh = None if draw is None else lambda count: function(*draw(count))
        return replace(self, train=train, validation=function(*self.validation), draw=fresh)

    def batches(self, size: int) -> Iterator[Tensors]:
        """Endless: of fresh pairs if there are any, and else of the training pairs in ever new orders."""
        count, at_once = len(self.train[0]), _BATCHES_AT_ONCE * size
        while self.draw:
            yield from in_blocks(self.draw(at_once), size)
        while True:
            order = torch.randperm(count, device=self.prior.device)[: max(size, count - count % size)]
            for part in order.split(at_once):
                yield from in_blocks(tuple(tensor[part] for tensor in self.train), size)


def cut(samples: Tensor, latents: Tensor, index: int) -> tuple[Tensors, Tensors]:
    """The training pairs, which end at `index`, and the validation pairs.

    Each far-out training pair is replaced by the next one, which leaves all other pairs in their batches.
    """
    inliers = (~Standardized.fit(samples[:index]).is_outlier(samples[:index])).nonzero()[:, 0]
    following = torch.searchsorted(inliers, torch.arange(index, device=inliers.device))
    kept = slice(index) if len(inliers) == index else inliers[following % len(inliers)]
    return (samples[kept], latents[kept]), (samples[index:], latents[index:])


def in_blocks(tensors: Tensors, size: int) -> Iterator[Tensors]:
    return zip(*(tensor.split(size) for tensor in tensors), strict=True)
