"""Every override of torchmetrics' internals."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torchmetrics_frontier._runtime import collectives
from torchmetrics_frontier._runtime.collectives import SyncFunction, World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import untraced
from torchmetrics_frontier.metrics.state import State

#: The methods that `torch.compile` must leave alone, besides `update`. They work on the host and on the rows' values.
_UNTRACED = {"compute", "report", "scores", "reset", "merge_state", "calibration", "consistency"}


class _Link(NamedTuple):
    group: Any
    sync_fn: SyncFunction | None


class HostedMetric(Metric):
    """A `Metric` whose state is one immutable `store`, and whose `compute` runs its own collectives.

    torchmetrics' list states cannot hold the rows: syncing them aborts on an empty rank and mixes the lists of ranks
    with different numbers of batches. So `sync` only records how to reach the other ranks.
    """

    is_differentiable: bool | None = False
    full_state_update: bool | None = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in _UNTRACED & vars(cls).keys():
            setattr(cls, name, untraced(vars(cls)[name]))

    def __init__(self, store: State, **kwargs: Any) -> None:
        try:
            super().__init__(**kwargs)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}(): {error}") from None
        self._link: _Link | None = None
        # Registered so that `MetricCollection` compares the first and shares the second.
        self.add_state("group_key", torch.zeros(0))
        self.add_state("store", [])
        self.store = store
        self._unwrap_compute()

    @abstractmethod
    def storage_settings(self) -> tuple[object, ...]:
        """Equal for two members of a collection only if one store can serve both, now and after every reset."""

    @abstractmethod
    def _follow_device(self) -> None:
        """Called when `device` has changed."""

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        # torchmetrics' wrapper counts its calls, and each count would be compiled anew.
        return untraced(super()._wrap_update(update))

    def forward(self, *args: Any, **kwargs: Any) -> None:
        """Only update: one batch has no value of its own."""
        self.update(*args, **kwargs)

    def reset(self) -> None:
        super().reset()
        self._link = None

    @property
    @untraced
    def group_key(self) -> Tensor:
        """A collection compares states approximately, so the settings are spelled in small integers."""
        settings = self.storage_settings(), self.store.parent
        return torch.tensor(list(hashlib.sha256(repr(settings).encode()).digest()), device=CPU)

    @group_key.setter
    def group_key(self, _: Tensor) -> None:
        """The collection assigns every state, but this one is derived."""

    def __hash__(self) -> int:
        # The inherited hash covers the states, and would change with each `group_key` that is made.
        return id(self)

    @untraced
    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> nn.Module:
        """Follow changes of device, and ignore those of dtype."""
        before = self.device
        super()._apply(fn, exclude_state=("group_key", "store"))
        if self.device != before:
            self._follow_device()
        return self

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        raise TypeError(
            f"{type(self).__name__} has no value for a batch, so `Running` cannot join those of several. Feed it the "
            "rows that you want to compare, and call `reset()` after `compute()`."
        )

    def _unwrap_compute(self) -> None:
        # torchmetrics' wrapper answers from its cache before any exchange. Ranks that have not updated since would
        # then leave the others waiting.
        del self.compute

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._unwrap_compute()

    def connect(self, device: torch.device) -> World:
        """The ranks that `compute` covers."""
        is_synced = self._link is not None
        with self.sync_context(should_sync=self.sync_on_compute and not is_synced, should_unsync=not is_synced):
            accelerator = device if self.device == CPU else self.device
            return World(device) if self._link is None else collectives.connect(device, accelerator, *self._link)

    def sync(
        self,
        dist_sync_fn: SyncFunction | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> None:
        """Make `compute` and `report` cover all ranks until `unsync`. No rows move."""
        if should_sync and self._link is not None:
            raise TorchMetricsUserError("The Metric has already been synced.")
        if should_sync and (distributed_available or self.distributed_available_fn)():
            self._link = _Link(process_group or self.process_group, dist_sync_fn or self.dist_sync_fn)

    def unsync(self, should_unsync: bool = True) -> None:
        """Undo `sync`."""
        if should_unsync and self._link is None:
            raise TorchMetricsUserError("The Metric has already been un-synced.")
        if should_unsync:
            self._link = None

    @contextmanager
    def sync_context(
        self,
        dist_sync_fn: SyncFunction | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        should_unsync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> Iterator[None]:
        """`sync` for the block, and `unsync` after it even if it raises."""
        self.sync(dist_sync_fn, process_group, should_sync, distributed_available)
        try:
            yield
        finally:
            self.unsync(should_unsync and self._link is not None)
