"""What every metric of this package shares: options, stored rows, one cached fit, and saved state."""

import inspect
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric
lazy from matplotlib.axes import Axes

from torchmetrics_frontier._runtime import arguments, collectives
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU, working_device
from torchmetrics_frontier._runtime.exceptions import Outcome, UnscorableError, is_called_by_lightning, warn
from torchmetrics_frontier._runtime.isolation import plain_float32
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.metrics import state
from torchmetrics_frontier.metrics.host import HostedMetric
from torchmetrics_frontier.metrics.state import Origin, State, Stream, absent_ranks
lazy from torchmetrics_frontier.plotting.canvas import Plot
lazy from torchmetrics_frontier.plotting.values import plot_results

DEFAULT_MAX_BYTES = 16 * 2**30


class _Status(NamedTuple):
    """One rank's part of the first exchange."""

    call: str
    version: bytes
    cached_versions: list[bytes] | None
    seed: int
    fed: set[str]
    ages: dict[str, int]
    origins: dict[str, frozenset[Origin]]


class RowMetric[Fit: Outcome](HostedMetric):
    """Stores rows on their rank in `update`, and fits once for all ranks in `compute` or `report`.

    A subclass names its `streams`, passes checked batches to `_append` and implements `_fit`.
    """

    feature_network: ClassVar[str] = "feature"
    streams: ClassVar[tuple[str, ...]]
    #: What the callback logs the value as, if not the class's name, and the fields of the report that it logs with it.
    short_name: ClassVar[str] = ""
    logged_parts: ClassVar[tuple[str, ...]] = ()
    #: What follows the class's name on a plot's axis.
    unit: ClassVar[str] = ""
    #: Options that may hold a user's module. They stay out of `parameters()`, `train()` and checkpoints.
    _borrowed: ClassVar[tuple[str, ...]] = ("feature",)
    feature: Feature | None
    seed: int
    max_bytes: int

    def __init__(self, options: Mapping[str, Any], recipe: Hashable, kept: Sequence[str], **kwargs: Any) -> None:
        """`options` become attributes. `recipe` is all that the fit depends on, besides the rows."""
        super().__init__(State({name: Stream() for name in self.streams}), **kwargs)
        for name, value in options.items():
            if not hasattr(type(self), name):  # a property serves it
                setattr(self, name, value)
        self._options, self._recipe, self._kept = tuple(options), recipe, tuple(kept)
        self._saves_state, self._logged_version = False, b""
        self.register_load_state_dict_pre_hook(RowMetric._load)  # type: ignore[no-untyped-call]

    @abstractmethod
    def report(self) -> Any:
        """The value with what is needed to read it."""

    def plot(self, val: Any = None, ax: Axes | None = None) -> Plot:
        """Plot one or several results of `compute` or `report`, by default the current one.

        A sequence of scalars is drawn over time, with an error band if they are reports with a standard error.
        Curves share one axis. A dict gives its keys as labels.
        """
        results = self.report() if val is None else val
        return plot_results(results, type(self).__name__ + self.unit, self.higher_is_better, ax)

    @abstractmethod
    def _fit(self, rows: Mapping[str, Rows], world: World) -> Fit:
        """Fit on the rows of all ranks."""

    @abstractmethod
    def _unscored(self, notes: list[str]) -> Fit:
        """The outcome that reads as NaN."""

    @abstractmethod
    def _check_streams(self, layouts: Mapping[str, Layout], lengths: Mapping[str, int]) -> None:
        """Raise if streams of these lengths do not belong together. Those that have rows have a layout."""

    # Options

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._borrowed:
            arguments.optional_callable(name, value)
            object.__setattr__(self, name, value)
            self.store = self.store.changed({})  # a fit may have called the one before
        elif name == "max_bytes":
            super().__setattr__(name, arguments.integer(name, value, 1, 2**63))
        elif name in getattr(self, "_options", ()):
            raise AttributeError(f"`{name}` is fixed. Make a new metric with `{type(self).__name__}({name}=...)`.")
        else:
            super().__setattr__(name, value)

    def borrowed(self) -> list[Any]:
        """The user's functions and modules."""
        return [getattr(self, name) for name in self._borrowed]

    def extra_repr(self) -> str:
        """The options that differ from their defaults."""
        defaults = {name: repr(option.default) for name, option in inspect.signature(type(self)).parameters.items()}
        shown = {name: _short_repr(getattr(self, name)) for name in self._options}
        return ", ".join(f"{name}={text}" for name, text in shown.items() if text != defaults.get(name))

    # Storing rows

    def storage_settings(self) -> tuple[object, ...]:
        extractors = id(self.feature), id(getattr(self, "condition_feature", None))
        return self.streams, extractors, self._kept, self.max_bytes, self.compute_on_cpu

    def _follow_device(self) -> None:
        self.store = self.store.to(self.device_for(CPU))
        for module in self.borrowed():
            if isinstance(module, nn.Module):
                module.to(self.device)

    def _append(self, batches: Mapping[str, Rows]) -> None:
        streams = self.store.streams
        added = {name: batches.get(name, Rows()) for name in streams}
        # New rows replace those that were kept over a reset.
        held = {name: Rows() if stream.age and added[name] else stream.rows for name, stream in streams.items()}
        layouts = {name: rows.layout for name, rows in held.items() if rows}
        for name, rows in added.items():
            if rows:
                layouts[name] = layouts.get(name, rows.layout).joined(rows.layout, f"`{name}` so far", "this batch")
        self._check_streams(layouts, {name: len(held[name]) + len(added[name]) for name in streams})
        self._check_room([*held.values(), *added.values()])
        device = self._storage_device(next((rows.device for rows in batches.values() if rows), CPU))
        self.store = self.store.changed({n: streams[n].appended(rows, n, device) for n, rows in batches.items()})

    def _check_room(self, parts: Iterable[Rows]) -> None:
        needed = sum(rows.nbytes for rows in parts)
        if needed > self.max_bytes:
            raise ValueError(
                f"The stored rows would take {needed:,} bytes, more than the limit of `max_bytes={self.max_bytes:,}`. "
                "The rows so far are kept. Call `reset()` between epochs, feed fewer samples, map them to narrower "
                "rows with `feature=`, or raise `max_bytes`."
            )

    def _storage_device(self, batch_device: torch.device = CPU) -> torch.device:
        stored = None if self.compute_on_cpu else self.store.device
        return stored or self.device_for(batch_device)

    def device_for(self, rows_device: torch.device) -> torch.device:
        """Where this metric processes rows that come from `rows_device`."""
        return CPU if self.compute_on_cpu else working_device(rows_device if self.device == CPU else self.device)

    def reset(self) -> None:
        """Forget the rows, except those that the metric is set to keep."""
        super().reset()
        streams = self.store.streams.items()
        self.store = self.store.changed({name: s.kept() if name in self._kept else Stream() for name, s in streams})

    @property
    def metric_state(self) -> dict[str, list[Tensor] | Tensor]:
        """This rank's rows as a list of batches for each stream, with any conditions and names of their columns."""
        return {**state.as_lists(self.store.streams)}

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the rows of another metric of this class, of its `metric_state`, or of its persistent `state_dict`."""
        known_keys = set(state.keys(self.streams))
        if isinstance(incoming_state, type(self)):
            incoming = incoming_state.store.streams
        elif isinstance(incoming_state, dict) and "format_version" in incoming_state:
            incoming = state.load(incoming_state, self.streams)
        elif isinstance(incoming_state, dict) and {*self.streams} <= incoming_state.keys() <= known_keys:
            incoming = state.from_lists(incoming_state, self.streams)
        else:
            raise ValueError(
                f"`incoming_state` must be a {type(self).__name__} or a dict with the keys {self.streams}, "
                f"got {type(incoming_state).__name__}."
            )
        streams = {name: stream.merged(incoming[name]) for name, stream in self.store.streams.items()}
        layouts = {name: stream.rows.layout for name, stream in streams.items() if stream.rows}
        self._check_streams(layouts, {name: len(stream.rows) for name, stream in streams.items()})
        self._restore(streams)

    def _restore(self, streams: Mapping[str, Stream]) -> None:
        self._check_room(stream.rows for stream in streams.values())
        store = self.store.changed(streams)
        self.store = store.to(self._storage_device(store.device or CPU))

    # Computing

    @contextmanager
    def _fitted(self, call: str = "compute") -> Iterator[tuple[Fit, World]]:
        """The fit for the current rows of all ranks. Any warning comes after the last collective."""
        if is_called_by_lightning():
            self._logged_version = self.store.version
        with plain_float32():
            world = self.connect(self._storage_device())
            cached_versions, outcome = self.store.cache.get(self._recipe, (None, None))
            statuses = world.gather(lambda: self._status(call, cached_versions if self.compute_with_cache else None))
            if len(set(calls := [status.call for status in statuses])) > 1:
                raise ValueError(
                    f"All ranks must call the same method of {type(self).__name__}, but they call {calls}."
                )
            versions = [status.version for status in statuses]
            is_cached = all(status.cached_versions == versions for status in statuses)
            if not is_cached:
                outcome = self._fit_current_rows(statuses, world)
                self.store.cache[self._recipe] = versions, outcome
            assert outcome is not None
            yield outcome, world
        warn([] if is_cached else outcome.notes)

    def _status(self, call: str, cached_versions: list[bytes] | None) -> _Status:
        streams = self.store.streams
        return _Status(
            call,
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
            error = UnscorableError(
                f"the state was saved by several ranks, and the rows of ranks {sorted(absent)} were not restored. "
                "Load each rank's own state, or call `reset()` and feed the rows again"
            )
            return self._unscored([str(error)])
        return self._fit(rows, world)

    # Checkpoints

    def persistent(self, mode: bool = False) -> None:
        """Whether `state_dict` holds this rank's rows."""
        self._saves_state = mode

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Nothing, unless `persistent(True)` was called. Runs no collective."""
        destination = super().state_dict(destination, prefix, keep_vars)
        if self._saves_state:
            position = collectives.position(self.process_group) if self.sync_on_compute else (0, 1)
            # Lightning resets a metric that it has logged only after its checkpoint. The next rows must replace these.
            is_finished = self._logged_version == self.store.version
            streams = {name: stream.kept() if is_finished else stream for name, stream in self.store.streams.items()}
            destination.update({prefix + k: v for k, v in state.save(streams, *position).items()})
        return destination

    def _load(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        keys = [key for key in state.keys(self.streams) if prefix + key in state_dict]
        if keys:
            self._restore(state.load({key: state_dict.pop(prefix + key) for key in keys}, self.streams))


def _short_repr(option: object) -> str:
    return f"{type(option).__name__}(...)" if isinstance(option, nn.Module) else repr(option)
