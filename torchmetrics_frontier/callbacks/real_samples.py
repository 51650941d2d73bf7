"""Finds the real samples in the batches of a trainer's loaders."""

from collections.abc import Mapping
from typing import Any

from torchmetrics_frontier.data.ambiguity import batch_has_fields
from torchmetrics_frontier.data.fields import Field, pick, samples_in


class RealSamples:
    """`given` is the user's key, index or function. Without one, each loader's first batch decides."""

    def __init__(self, given: Field | None) -> None:
        self._given = given
        self._has_fields: dict[int, bool] = {}

    def find(self, trainer: Any, batch: Any, loader: int, allows_dict: bool) -> Any:
        if self._given is not None:
            return pick(batch, self._given)
        if loader not in self._has_fields:
            if isinstance(batch, Mapping) and not allows_dict:
                raise TypeError(
                    f"The batch is a dict. Pass the key of the real samples as `real=`: one of {list(batch)}."
                )
            self._has_fields[loader] = batch_has_fields(batch, _loader_at(trainer, loader))
        return samples_in(batch) if self._has_fields[loader] else batch


def _loader_at(trainer: Any, index: int) -> Any:
    loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
    loaders = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
    return loaders[index] if isinstance(loaders, list | tuple) else loaders
