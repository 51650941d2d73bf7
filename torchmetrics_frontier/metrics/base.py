"""The contract with torchmetrics and Lightning, for every metric of this package."""

import hashlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torchmetrics_frontier import arguments, distributed
from torchmetrics_frontier.distributed import SyncFunction, World
from torchmetrics_frontier.exceptions import warn
from torchmetrics_frontier.functional.inputs import Feature
from torchmetrics_frontier.isolation import plain_float32
from torchmetrics_frontier.metrics import checkpoint
from torchmetrics_frontier.metrics.state import Origin, State, Stream, absent_ranks
from torchmetrics_frontier.rows import CPU, Rows, compact_copy, layout, stored_dtype, working_device

DEFAULT_MAX_BYTES = 16 * 2**30


class Outcome(Protocol):
    """What a fit returns. Its `notes` become one warning."""

    @property
    def notes(self) -> list[str]: ...


Fit = TypeVar("Fit", bound=Outcome)


class _Link(NamedTuple):
    group: Any
    sync_fn: SyncFunction | None


class _Status(NamedTuple):
    """One rank's part of the first exchange."""

    version: bytes
    cached_versions: list[bytes] | None
    seed: int
    fed: set[str]
    ages: dict[str, int]
    origins: dict[str, frozenset[Origin]]


class RowMetric(Metric, Generic[Fit]):
    """Stores rows on their rank in `update`, and fits once for all ranks in `compute` or `report`.

    A subclass names its `streams`, passes checked batches to `_append` and implements `_fit`.

    torchmetrics' list states cannot hold the rows: syncing them aborts on an empty rank and mixes the lists of ranks
    with different numbers of batches. So `sync` only records how to reach the other ranks, and the fit runs the
    collectives itself.
    """

    is_differentiable: bool | None = False
    full_state_update: bool | None = False
    feature_network: ClassVar[str] = "feature"
    streams: ClassVar[tuple[str, ...]]
    #: Attributes that may hold a user's module. They stay out of `parameters()`, `train()` and checkpoints.
    _borrowed: ClassVar[tuple[str, ...]] = ("feature",)

    def __init__(self, feature: Feature | None, seed: int, max_bytes: int, kept: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        arguments.optional_callable("feature", feature)
        self.feature = feature
        self.seed = arguments.seed(seed)
        self.max_bytes = arguments.integer("max_bytes", max_bytes, 1, 2**63)
        self._kept = tuple(kept)
        self._link: _Link | None = None
        self._saves_state = False
        # Registered so that `MetricCollection` compares the first and shares the second.
        self.add_state("group_key", torch.zeros(0))
        self.add_state("store", [])
        self.store = State({name: Stream() for name in self.streams})
        self.register_load_state_dict_pre_hook(RowMetric._load)  # type: ignore[no-untyped-call]
        self._unwrap_compute()

    @property
    @abstractmethod
    def _recipe(self) -> Hashable:
        """Everything besides the rows that the fit depends on."""

    @abstractmethod
    def _fit(self, rows: Mapping[str, Rows], world: World) -> Fit:
        """Fit on the rows of all ranks."""

    @abstractmethod
    def _unscored(self, notes: list[str]) -> Fit:
        """The outcome that reads as NaN."""

    @abstractmethod
    def _check_streams(self, firsts: Mapping[str, Tensor], lengths: Mapping[str, int]) -> None:
        """Raise if non-empty streams with these first batches and lengths do not belong together."""

    # Storing rows

    def forward(self, *args: Any, **kwargs: Any) -> None:
        """Only update: one batch has no value of its own."""
        self.update(*args, **kwargs)

    def _append(self, batches: Mapping[str, Tensor]) -> None:
        staying = {name: s for name, s in self.store.streams.items() if not (s.age and len(batches.get(name, ())))}
        self._check_room(staying, {name: [batch] for name, batch in batches.items() if len(batch)})
        device = self._storage_device(next(iter(batches.values())).device)
        streams = self.store.streams
        self.store = self.store.changed({n: streams[n].appended(compact_copy(b, device)) for n, b in batches.items()})

    def _check_room(self, streams: Mapping[str, Stream], additions: Mapping[str, Sequence[Tensor]]) -> None:
        firsts = {name: stream.rows.first for name, stream in streams.items() if stream.rows}
        lengths = Counter({name: len(stream.rows) for name, stream in streams.items()})
        for name, batches in additions.items():
            for batch in batches:
                if layout(firsts.setdefault(name, batch)) != layout(batch):
                    raise ValueError(f"The metric holds {layout(firsts[name])} as `{name}`, got {layout(batch)}.")
                lengths[name] += len(batch)
        self._check_streams(firsts, lengths)
        needed = sum(lengths[name] * first[0].numel() * stored_dtype(first).itemsize for name, first in firsts.items())
        if needed > self.max_bytes:
            raise ValueError(
                f"The stored rows would take {needed:,} bytes, more than the limit of `max_bytes={self.max_bytes:,}`. "
                "The rows so far are kept. Call `reset()` between epochs, feed fewer samples, map them to narrower "
                "rows with `feature=`, or raise `max_bytes`."
            )

    def _storage_device(self, batch_device: torch.device = CPU) -> torch.device:
        if self.compute_on_cpu:
            return CPU
        return self.store.device or working_device(batch_device if self.device == CPU else self.device)

    def reset(self) -> None:
        """Forget the rows, except those that the metric is set to keep."""
        super().reset()
        streams = self.store.streams.items()
        self.store = self.store.changed({name: s.kept() if name in self._kept else Stream() for name, s in streams})
        self._link = None

    @property
    def metric_state(self) -> dict[str, list[Tensor] | Tensor]:
        """This rank's rows, as a list of batches for each stream."""
        return {name: stream.rows.batches for name, stream in self.store.streams.items()}

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the rows of another metric of this class, or of its `metric_state`."""
        if isinstance(incoming_state, type(self)):
            incoming = incoming_state.store.streams
        elif isinstance(incoming_state, dict) and set(incoming_state) == set(self.streams):
            copies = {name: Rows(compact_copy(b, b.device) for b in incoming_state[name]) for name in self.streams}
            incoming = {name: Stream(rows, bool(rows)) for name, rows in copies.items()}
        else:
            raise ValueError(
                f"`incoming_state` must be a {type(self).__name__} or a dict with the keys {self.streams}, "
                f"got {type(incoming_state).__name__}."
            )
        self._restore({name: stream.merged(incoming[name]) for name, stream in self.store.streams.items()})

    def _restore(self, streams: Mapping[str, Stream]) -> None:
        self._check_room({}, {name: stream.rows.batches for name, stream in streams.items()})
        store = self.store.changed(streams)
        self.store = store.to(self._storage_device(store.device or CPU))

    @property
    def group_key(self) -> Tensor:
        """Equal for two members of a collection only if one store can serve both, now and after every reset.

        The collection compares states approximately, so the key is spelled in small integers.
        """
        settings = self.streams, id(self.feature), self._kept, self.max_bytes, self.compute_on_cpu, self.store.parent
        return torch.tensor(list(hashlib.sha256(repr(settings).encode()).digest()), device=CPU)

    @group_key.setter
    def group_key(self, _: Tensor) -> None:
        """The collection assigns every state, but this one is derived."""

    def __hash__(self) -> int:
        # The inherited hash covers the states, and would change with each `group_key` that is made.
        return id(self)

    # Computing

    def _unwrap_compute(self) -> None:
        # torchmetrics' wrapper answers from its cache before any exchange. Ranks that have not updated since would
        # then leave the others waiting.
        del self.compute

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._unwrap_compute()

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

    @contextmanager
    def _fitted(self) -> Iterator[tuple[Fit, World]]:
        """The fit for the current rows of all ranks. Any warning comes after the last collective."""
        is_synced = self._link is not None
        with self.sync_context(should_sync=self.sync_on_compute and not is_synced, should_unsync=not is_synced):
            device, link = self._storage_device(), self._link
        with plain_float32():
            world = World(device) if link is None else distributed.connect(device, *link)
            cached_versions, outcome = self.store.cache.get(self._recipe, (None, None))
            statuses = world.gather(lambda: self._status(cached_versions if self.compute_with_cache else None))
            versions = [status.version for status in statuses]
            is_cached = all(status.cached_versions == versions for status in statuses)
            if not is_cached:
                outcome = self._fit_current_rows(statuses, world)
                self.store.cache[self._recipe] = versions, outcome
            assert outcome is not None
            yield outcome, world
        warn([] if is_cached else outcome.notes)

    def _status(self, cached_versions: list[bytes] | None) -> _Status:
        streams = self.store.streams
        return _Status(
            self.store.version,
            cached_versions,
            self.seed,
            fed={name for name, stream in streams.items() if stream.was_fed},
            ages={name: stream.age for name, stream in streams.items() if stream.rows},
            origins={name: stream.origins for name, stream in streams.items()},
        )

    def _fit_current_rows(self, statuses: list[_Status], world: World) -> Fit:
        if len({status.seed for status in statuses}) > 1:
            raise ValueError(f"The metric's `seed` must be the same on all ranks, got {[s.seed for s in statuses]}.")
        rows, absent = {}, set()
        for name, stream in self.store.streams.items():
            if not any(name in status.fed for status in statuses):
                raise ValueError(f"{type(self).__name__} was fed nothing as `{name}`. Call `update` for it first.")
            # Rows fed on any rank replace those that the others kept over a reset.
            newest = min((status.ages[name] for status in statuses if name in status.ages), default=0)
            rows[name] = stream.rows if stream.age == newest else Rows()
            current = [status for status in statuses if status.ages.get(name, newest) == newest]
            absent.update(absent_ranks(origin for status in current for origin in status.origins[name]))
        if absent:
            note = (
                f"The value is NaN: the state was saved by several ranks, and the rows of ranks {sorted(absent)} were "
                "not restored. Load each rank's own state, or call `reset()` and feed the rows again."
            )
            return self._unscored([note])
        return self._fit(rows, world)

    # Modules and checkpoints

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._borrowed:
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> nn.Module:
        """Follow changes of device, and ignore those of dtype."""
        before = self.device
        super()._apply(fn, exclude_state=("group_key", "store"))
        if self.device != before:
            self.store = self.store.to(CPU if self.compute_on_cpu else working_device(self.device))
            for name in self._borrowed:
                if isinstance(module := getattr(self, name), nn.Module):
                    module.to(self.device)
        return self

    def persistent(self, mode: bool = False) -> None:
        """Whether `state_dict` holds this rank's rows."""
        self._saves_state = mode

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Nothing, unless `persistent(True)` was called. Runs no collective."""
        destination = super().state_dict(destination, prefix, keep_vars)
        if self._saves_state:
            position = distributed.position(self.process_group) if self.sync_on_compute else (0, 1)
            destination.update({prefix + k: v for k, v in checkpoint.save(self.store.streams, *position).items()})
        return destination

    def _load(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        saved = {
            key: state_dict.pop(prefix + key) for key in checkpoint.keys(self.streams) if prefix + key in state_dict
        }
        if saved:
            self._restore(checkpoint.load(saved, self.streams))
