"""Calls the user's `sample`, with the same latents in each epoch and other ones on each rank."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.callbacks import strategies
from torchmetrics_frontier.callbacks.working_copies import LoaderMetrics
from torchmetrics_frontier.data.batches import fields_of
from torchmetrics_frontier.data.rows import Integers

#: For a rank that has seen no batch of the loader.
_BATCH_SIZE = 16


class Request(NamedTuple):
    """What `sample` gets, which is a number of samples or their conditions, and any ids of their groups."""

    argument: Any
    ids: Tensor | None = None


class _Part(NamedTuple):
    """Some `positions` of a batch's `condition`, which has `size` in all."""

    condition: Any
    size: int
    positions: Integers


class Requests:
    """Takes note of an epoch's batches. No call asks for more samples than one of those had."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._conditions: list[Request] = []

    def add(self, size: int, condition: Request) -> None:
        self._sizes.append(size)
        self._conditions.append(condition)

    def counts(self, total: int) -> list[Request]:
        size = max(self._sizes, default=_BATCH_SIZE)
        return [Request(min(size, total - start)) for start in range(0, total, size)]

    def conditions(self, total: int, seed: int) -> list[Request]:
        """Each is used equally often, and chance picks the rest: the first ones of a sorted loader are not typical."""
        if not self._sizes:
            return []
        rounds, rest = divmod(total, sum(self._sizes))
        uses = rounds + (np.random.default_rng(seed).permutation(sum(self._sizes)) < rest)
        by_batch = np.split(uses, np.cumsum(self._sizes)[:-1])
        parts = [
            _Part(condition, size, np.flatnonzero(of_batch > turn))
            for turn in range(uses.max())
            for condition, size, of_batch in zip(self._conditions, self._sizes, by_batch, strict=True)
        ]
        calls: list[list[_Part]] = []
        most = max(self._sizes)
        for part in (part for part in parts if len(part.positions)):
            has_room = calls and sum(len(p.positions) for p in [*calls[-1], part]) <= most
            if has_room and _shapes(part.condition.argument) == _shapes(calls[-1][0].condition.argument):
                calls[-1].append(part)
            else:
                calls.append([part])
        return [Request(*(_joined(_inside(call, index)) for index in range(2))) for call in calls]


def _shapes(condition: Any) -> list[tuple[int, ...]]:
    """Batches of tokens may be padded to different lengths, and cannot be joined then."""
    items = condition if isinstance(condition, list | tuple) else [condition]
    return [tuple(field.shape[1:]) for item in items for field in fields_of(item) if hasattr(field, "shape")]


def _inside(parts: list[_Part], key: Any) -> list[_Part]:
    return [part._replace(condition=part.condition[key]) for part in parts]


def _joined(parts: list[_Part]) -> Any:
    first, size, _ = parts[0]
    if isinstance(first, Mapping):
        return {key: _joined(_inside(parts, key)) for key in first}
    if isinstance(first, list | tuple):
        if len(first) == size and not all(getattr(item, "shape", ())[:1] == (size,) for item in first):
            return [part.condition[position] for part in parts for position in part.positions]
        return tuple(_joined(_inside(parts, index)) for index in range(len(first)))
    if getattr(first, "ndim", 0) == 0:  # one setting for all samples
        return first
    chosen = [part.condition[part.positions] for part in parts]
    return torch.cat(chosen) if isinstance(first, Tensor) else np.concatenate(chosen)


class Sampler:
    """A request is a number of samples or, if the model `is_conditional`, their conditions."""

    def __init__(self, sample: Callable[[Any, Any], Any], is_conditional: bool, seed: int) -> None:
        self._sample, self._is_conditional, self._seed = sample, is_conditional, seed
        self._deferred: dict[int, Requests] = {}

    def generate(
        self, trainer: Any, module: Any, request: Request, loader: int, call: int, into: LoaderMetrics | None
    ) -> None:
        # The metrics are fed in the same context, so that they see in which precision the samples were made.
        with trainer.precision_plugin.forward_context():
            rank = strategies.data_share(trainer).rank
            with seeded(module.device, self._seed, rank, loader, call), strategies.with_weights(trainer):
                generated = self._sample(module, request.argument)
            if into is not None:
                into.update_fake(generated, request.argument if self._is_conditional else None, request.ids)

    def defer(self, loader: int, size: int, condition: Any, ids: Tensor | None) -> None:
        """Take note of a batch for `generate_share`."""
        self._deferred.setdefault(loader, Requests()).add(
            size, apply_to_collection(Request(condition, ids), Tensor, Tensor.cpu)
        )

    def generate_share(self, trainer: Any, module: Any, loader: int, num_samples: int, into: LoaderMetrics) -> None:
        """This rank's part of `num_samples`. Every rank must call it."""
        requests, total = self._deferred.pop(loader, Requests()), len(strategies.data_share(trainer).of(num_samples))
        planned = requests.conditions(total, self._seed) if self._is_conditional else requests.counts(total)
        num_calls = len(planned)
        if strategies.shards_the_model(trainer):  # a rank that is done goes on for the others
            (num_calls,) = max(strategies.gather_integers(trainer, [num_calls]))
        for call in range(num_calls):
            request = apply_to_collection(planned[min(call, len(planned) - 1)], Tensor, Tensor.to, module.device)
            self.generate(trainer, module, request, loader, call, into if call < len(planned) else None)
