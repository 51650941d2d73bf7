"""Finds the real samples in the batches of a trainer's loaders."""

from collections.abc import Mapping
from typing import Any

from torchmetrics_frontier.data.ambiguity import batch_has_fields
from torchmetrics_frontier.data.collation import untransposed
from torchmetrics_frontier.data.fields import Field, pick, samples_in


class RealSamples:
    """`given` is the user's key, index or function. Without one, each loader's first batch decides."""

    def __init__(self, given: Field | None) -> None:
        self._given = given
        self._has_fields: dict[int, bool] = {}

    def find(self, trainer: Any, batch: Any, index: int, allows_dict: bool) -> Any:
        loader = _flattened(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)[index]
        if self._given is not None:
            return untransposed(pick(batch, self._given), batch, loader)
        if index not in self._has_fields:
            if isinstance(batch, Mapping) and not allows_dict:
                raise TypeError(
                    f"The batch is a dict. Pass the key of the real samples as `real=`: one of {list(batch)}."
                )
            self._has_fields[index] = batch_has_fields(batch, loader)
        return untransposed(samples_in(batch) if self._has_fields[index] else batch, batch, loader)


def _flattened(loaders: Any) -> list[Any]:
    """In the order in which Lightning numbers them."""
    if not isinstance(loaders, Mapping | list | tuple):
        return [loaders]
    parts = loaders.values() if isinstance(loaders, Mapping) else loaders
    return [loader for part in parts for loader in _flattened(part)] or [loaders]
