"""The pairs that an encoder learns from, and the training loop of all networks."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from torchmetrics_frontier.gilbo.encoders.views import Standardized
from torchmetrics_frontier.gilbo.priors import Prior

BATCH_SIZE = 128
_MAX_HALVINGS = 6
#: A network has nothing to learn if after so many steps and checks without a record, it has gained at most this share.
_TRIAL_STEPS, _TRIAL_CHECKS, _NO_GAIN = 300, 4, 0.005
Tensors = tuple[Tensor, ...]


class Pairs(NamedTuple):
    samples: Tensor
    latents: Tensor

    def cut(self, index: int) -> tuple["Pairs", "Pairs"]:
        """The training pairs, which end at `index`, and the validation pairs."""
        train, validation = Pairs(*(rows[:index] for rows in self)), Pairs(*(rows[index:] for rows in self))
        return train._without_outliers(), validation

    def _without_outliers(self) -> "Pairs":
        """Replace each far-out pair by the next one, which leaves all other pairs in their batches."""
        inliers = (~Standardized.fit(self.samples).is_outlier(self.samples)).nonzero()[:, 0]
        if len(inliers) == len(self.samples):
            return self
        following = torch.searchsorted(inliers, torch.arange(len(self.samples), device=inliers.device))
        index = inliers[following % len(inliers)]
        return Pairs(self.samples[index], self.latents[index])


class TrainingCurve(NamedTuple):
    """How the encoder's network improved.

    Attributes:
        steps: The numbers of steps after which it was checked.
        scores: Its mean score on the validation pairs each time, in nats.
        reached_plateau: Whether it stopped before the step limit.
    """

    steps: tuple[int, ...] = ()
    scores: tuple[float, ...] = ()
    reached_plateau: bool = False

    @property
    def converged(self) -> bool:
        """Whether training stopped on a plateau, or its second half gained under 1% (at least 0.02 nats)."""
        if self.reached_plateau or not self.steps:
            return True
        best, halfway = max(self.scores), max(self.scores[: (len(self.scores) + 1) // 2])
        # A few steps gain little too, but only because they are few.
        return self.steps[-1] >= 500 and best - halfway < max(0.02, 0.01 * abs(best))


@dataclass(frozen=True)
class Task:
    """What an encoder is fitted on. `draw` makes fresh pairs, if there is a generator."""

    train: Pairs
    validation: Pairs
    prior: Prior
    max_steps: int
    draw: Callable[[int], Pairs] | None

    def batches(self, prepared: Tensors, prepare: Callable[[Tensor, Tensor], Tensors]) -> Iterator[Tensors]:
        """Endless batches: of fresh pairs after `prepare`, or else of `prepared`, which stands for `train`."""
        while True:
            tensors = prepared if self.draw is None else prepare(*self.draw(8 * BATCH_SIZE))
            order = torch.randperm(len(tensors[0])).to(tensors[0].device)
            for batch in order.split(BATCH_SIZE)[: max(1, len(order) // BATCH_SIZE)]:
                yield tuple(tensor[batch] for tensor in tensors)


def train(
    network: nn.Module,
    score: Callable[..., Tensor],
    batches: Iterator[Tensors],
    validation: Tensors,
    optimizer: torch.optim.Optimizer,
    task: Task,
    is_noisy: bool = False,
) -> TrainingCurve:
    """Maximize the mean of `score`, and leave `network` at its best on `validation`.

    The learning rate follows a cosine down to the step limit, and is halved on each plateau. If the rate is so high
    that the score `is_noisy` until it has fallen, training on fixed pairs stops only if it gains nothing at all.
    """
    is_fresh = task.draw is not None
    interval = max(1, min(task.max_steps // 20, 500 if is_fresh else 100))
    patience = max(5 if is_fresh else 2, math.ceil(100 / interval))
    is_done, halvings, stalled, steps, scores = False, 0, 0, [0], [_validate(network, score, validation)]
    best, parameters = copy.deepcopy(network.state_dict()), list(network.parameters())

    def rate(step: int) -> float:
        return min(1.0, (step + 1) / 20) * (1 + math.cos(math.pi * step / task.max_steps)) * math.pow(0.5, 1 + halvings)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    # `disable=None` draws no bar into a file.
    with tqdm(
        range(1, task.max_steps + 1), "GILBO encoder", unit="step", delay=15, leave=False, disable=None
    ) as progress:
        for step in progress:
            batch = next(batches)
            with torch.enable_grad():
                optimizer.zero_grad()
                (-score(*batch).mean()).backward()
            nn.utils.clip_grad_norm_(parameters, 10.0, foreach=True)
            for gradient in (parameter.grad for parameter in parameters if parameter.grad is not None):
                gradient.nan_to_num_(0.0, 0.0, 0.0)  # a batch that overflows must not spoil the weights
            optimizer.step()
            schedule.step()
            if step % interval and step < task.max_steps:
                continue
            value = _validate(network, score, validation)
            stalled = 0 if value > max(scores) + 1e-3 else stalled + 1
            if value > max(scores):
                best = copy.deepcopy(network.state_dict())
            steps.append(step)
            scores.append(value)
            progress.set_postfix(nats=f"{max(scores):.2f}", refresh=False)
            if is_noisy and not is_fresh:
                is_done = (
                    step >= _TRIAL_STEPS
                    and stalled >= _TRIAL_CHECKS
                    and max(scores) - scores[0] <= _NO_GAIN * abs(scores[0])
                )
            else:
                halvings += int(stalled > 0 and stalled % patience == 0)
                is_done = halvings == _MAX_HALVINGS
            if is_done:
                break
    network.load_state_dict(best)
    network.eval().zero_grad()
    return TrainingCurve(tuple(steps), tuple(scores), is_done)


def _validate(network: nn.Module, score: Callable[..., Tensor], validation: Tensors) -> float:
    network.eval()
    values = torch.cat([score(*batch) for batch in zip(*(tensor.split(512) for tensor in validation), strict=True)])
    network.train()
    # The mixture will cut off the worst scores, so a few of them must not decide here.
    values = values.nan_to_num(-1e4, -1e4, -1e4).sort().values
    return float(values.clamp(min=values[len(values) // 200]).mean())
