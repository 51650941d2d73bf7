"""The training loop of all networks, and the two ways in which the validation pairs steer it."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from torchmetrics_frontier.gilbo.encoders.task import Task, Tensors, in_blocks

_NUM_CHECKS, _MOST_STEPS_BETWEEN, _WARMUP_STEPS = 12, 500, 10
#: So many training pairs are scored at a check, in one block.
_NUM_SEEN = 1024
#: By default a network takes this many steps times the root of the number of training pairs: 397 for 7,000.
_STEPS_PER_ROOT, _FEWEST_STEPS = 4.75, 280
#: Gradients grow fast as a bump narrows. With a longer memory of their size, the steps would throw it off its mode.
_BETAS = (0.8, 0.95)
#: The best decay loses about this share of the gain on deep and on noisy generators alike.
_SHARE_LOST, _PACE_OF_DECAY, _LEAST_DECAY, _MOST_DECAY = 0.28, 0.8, 0.2, 8.0
#: In nats. Smaller gains and losses are chance.
_SLIGHT_GAIN = 0.01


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
        """Whether training stopped on a plateau, or its last quarter gained under 1% (at least 0.02 nats)."""
        if self.reached_plateau or not self.steps:
            return True
        best, earlier = max(self.scores), max(self.scores[: math.ceil(0.75 * len(self.scores))])
        # A few steps gain little too, but only because they are few.
        return self.steps[-1] >= 50 and best - earlier < max(0.02, 0.01 * abs(best))


class Check(NamedTuple):
    """The mean scores of some training pairs and of the validation pairs after a step."""

    step: int
    seen: float
    unseen: float


#: Adjusts the optimizer's settings after the last of the checks, and says whether to stop.
Steering = Callable[[list[Check], dict[str, Any]], bool]


@dataclass
class HalveOnPlateaus:
    """Halves the learning rate after five checks and 100 steps without a record, and stops at the sixth time."""

    halvings: int = 0
    stalled: int = 0

    def __call__(self, checks: list[Check], settings: dict[str, Any]) -> bool:
        is_record = checks[-1].unseen > max(check.unseen for check in checks[:-1]) + 1e-3
        self.stalled = 0 if is_record else self.stalled + 1
        if self.stalled >= 5 and self.stalled * checks[1].step >= 100:
            self.halvings, self.stalled = self.halvings + 1, 0
            settings["peak_lr"] /= 2
        return self.halvings == 6


def adapt_weight_decay(checks: list[Check], settings: dict[str, Any]) -> bool:
    """Raises the decay if too much of the gain on the training pairs is lost on the validation pairs, or lowers it.

    No one decay suits all generators: a deep one needs a weak decay, and a noisy one a strong one.
    """
    first, last = checks[0], checks[-1]
    kept = max(check.unseen for check in checks) - first.unseen + _SLIGHT_GAIN
    lost = max(0.0, last.seen - first.seen - (last.unseen - first.unseen))
    decay = settings["weight_decay"] * math.exp(_PACE_OF_DECAY * (lost / (lost + kept) - _SHARE_LOST))
    settings["weight_decay"] = min(max(decay, _LEAST_DECAY), _MOST_DECAY)
    return False


@dataclass(frozen=True)
class Regimen:
    """How a network is trained that starts from a closed form, to which its decay pulls it back."""

    learning_rate: float
    weight_decay: float
    batch_size: int
    share_of_steps: float = 1.0

    def train(self, network: nn.Module, score: Callable[..., Tensor], task: Task) -> TrainingCurve:
        """Fresh pairs cannot be overfitted, so they need no decay, and without decay a lower rate does better."""
        rate, decay = (self.learning_rate / 3, 0.0) if task.draw else (self.learning_rate, self.weight_decay)
        steer = HalveOnPlateaus() if task.draw else adapt_weight_decay
        most = task.max_steps or max(_FEWEST_STEPS, _STEPS_PER_ROOT * math.sqrt(len(task.train[0])))
        matrices = [weight for weight in network.parameters() if weight.ndim > 1]
        vectors = [weight for weight in network.parameters() if weight.ndim == 1]
        optimizer = torch.optim.AdamW(matrices, rate, _BETAS, weight_decay=decay, fused=True)
        optimizer.add_param_group({"params": vectors, "weight_decay": 0.0})
        return train(network, score, task, optimizer, steer, math.ceil(self.share_of_steps * most), self.batch_size)


def train(
    network: nn.Module,
    score: Callable[..., Tensor],
    task: Task,
    optimizer: torch.optim.Optimizer,
    steer: Steering,
    num_steps: int,
    batch_size: int,
) -> TrainingCurve:
    """Maximize the mean of `score` at a rate that falls to 0, and leave `network` at its best on the validation pairs.

    The steps between two checks never wait for the device.
    """
    interval, batches = min(math.ceil(num_steps / _NUM_CHECKS), _MOST_STEPS_BETWEEN), task.batches(batch_size)
    of_negative_mean = torch.full((batch_size,), -1 / batch_size, device=task.prior.device)
    settings = optimizer.param_groups[0]
    settings["peak_lr"] = settings["lr"]

    def check(step: int) -> Check:
        network.eval()
        parts = next(in_blocks(task.train, _NUM_SEEN)), task.validation
        seen, unseen = torch.stack([_mean_score(score, part) for part in parts]).tolist()
        network.train()
        return Check(step, seen, unseen)

    checks, best, is_done = [check(0)], copy.deepcopy(network.state_dict()), False
    # `disable=None` draws no bar into a file.
    with tqdm(range(1, num_steps + 1), "GILBO encoder", unit="step", delay=15, leave=False, disable=None) as progress:
        for step in progress:
            for group in optimizer.param_groups:
                group["lr"] = settings["peak_lr"] * min(1.0, step / _WARMUP_STEPS) * (1 - (step - 1) / num_steps)
            network.zero_grad()
            batch = next(batches)
            with torch.enable_grad():
                score(*batch).backward(of_negative_mean[: len(batch[0])])
            optimizer.step()
            if step % interval and step < num_steps:
                continue
            record = max(check.unseen for check in checks)
            checks.append(check(step))
            best = copy.deepcopy(network.state_dict()) if checks[-1].unseen > record else best
            progress.set_postfix(nats=f"{max(record, checks[-1].unseen):.2f}", refresh=False)
            if is_done := steer(checks, settings):
                break
    network.load_state_dict(best)
    network.eval().zero_grad()
    steps, _, scores = zip(*checks, strict=True)
    return TrainingCurve(steps, scores, is_done)


def _mean_score(score: Callable[..., Tensor], tensors: Tensors) -> Tensor:
    values = torch.cat([score(*block) for block in in_blocks(tensors, _NUM_SEEN)])
    # The mixture will cut off the worst scores, so a few of them must not decide here.
    values = values.nan_to_num(-1e4, -1e4, -1e4).sort().values
    return values.clamp(min=values[len(values) // 200]).mean()
