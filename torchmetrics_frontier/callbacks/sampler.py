"""Calls the user's `sample`, with the same latents in each epoch and other ones on each rank."""

from collections.abc import Callable
from typing import Any

from lightning_utilities import apply_to_collection
from torch import Tensor

from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.callbacks import strategies
from torchmetrics_frontier.callbacks.requests import Request, Requests
from torchmetrics_frontier.callbacks.working_copies import LoaderMetrics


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
            with seeded(module.device, self._seed, strategies.data_share(trainer).rank, loader, call):
                generated = strategies.call_with_weights(
                    trainer, module, lambda: self._sample(module, request.argument)
                )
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
