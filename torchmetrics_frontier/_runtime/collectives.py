"""The collectives. Every step that could fail on one rank runs inside one, so all ranks raise and none hangs.

Tensors arrive on the receiver's device. What belongs on the CPU travels as NumPy arrays.
"""

import io
import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU

SyncFunction = Callable[..., list[Tensor]]


class World:
    """The ranks that compute together. This base class is a world of one, which runs no collective."""

    rank = 0
    size = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def run[Part](self, task: Callable[[], Part]) -> Part:
        """Run `task` on every rank, and give each its own result."""
        return task()

    def gather[Part](self, task: Callable[[], Part]) -> list[Part]:
        """Run `task` on every rank, and give each the results of all."""
        return [task()]

    def reduce[Part, Result](self, task: Callable[[], Part], combine: Callable[[list[Part]], Result]) -> Result:
        """Run `task` on every rank and `combine` on the first, and give each the combined result."""
        return combine([task()])

    def sum[Name](self, task: Callable[[], Mapping[Name, Tensor]]) -> dict[Name, Tensor]:
        """Run `task` on every rank, and give each the sums of its tensors, which are alike in order and shape."""
        return dict(task())


def connect(device: torch.device, accelerator: torch.device, group: Any, sync_fn: SyncFunction | None) -> World:
    """The world of a process group, reached through `sync_fn` if there is one.

    It computes on `device`. A backend such as NCCL, which takes no host memory, sends from `accelerator`.
    """
    has_peers = position(group)[1] > 1
    wire = _wire(group, accelerator) if has_peers else accelerator
    if sync_fn is not None:
        return _FunctionWorld(device, wire, group, sync_fn)
    return _GroupWorld(device, wire, group) if has_peers else World(device)


def _wire(group: Any, accelerator: torch.device) -> torch.device:
    # Every backend is spelled out here, as in "cuda:nccl" or "cpu:gloo,cuda:gloo".
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return CPU
    return accelerator if accelerator.type in kinds else torch.device(kinds[0])


def position(group: Any) -> tuple[int, int]:
    """This process's rank and the size of its group. Runs no collective."""
    if not (dist.is_available() and dist.is_initialized()):
        return 0, 1
    if dist.get_rank(group) < 0:
        raise ValueError(f"Rank {dist.get_rank()} is not a member of the metric's `process_group`.")
    return dist.get_rank(group), dist.get_world_size(group)


@dataclass(frozen=True)
class _Failure:
    error: Exception


class _ConnectedWorld(World, ABC):
    def run[Part](self, task: Callable[[], Part]) -> Part:
        try:
            result, error = task(), None
        except Exception as failure:
            error = failure
        if self._all_reduce(torch.tensor([float(error is not None)], device=CPU)):
            for received in self._all_gather(_serialize(error and _portable(error))):
                self._open(received, error)
        return result

    def gather[Part](self, task: Callable[[], Part]) -> list[Part]:
        message, error = _attempt(task)
        return [self._open(received, error) for received in self._all_gather(message)]

    def reduce[Part, Result](self, task: Callable[[], Part], combine: Callable[[list[Part]], Result]) -> Result:
        own: list[Part] = []
        # The first rank's part need not travel.
        message, error = _attempt(task if self.rank else lambda: own.append(task()))
        parts, answer = self._gather_on_first(message), b""
        if self.rank == 0:
            answer, error = _attempt(lambda: combine(own + [self._open(part, error) for part in parts][1:]))
        result: Result = self._open(self._broadcast(answer), error)
        return result

    def sum[Name](self, task: Callable[[], Mapping[Name, Tensor]]) -> dict[Name, Tensor]:
        parts = self.run(task)
        totals = dict(parts)
        for dtype in dict.fromkeys(part.dtype for part in parts.values()):
            alike = {name: part for name, part in parts.items() if part.dtype == dtype}
            total = self._all_reduce(torch.cat([part.flatten() for part in alike.values()])).to(self.device)
            pieces = zip(alike.items(), total.split([part.numel() for part in alike.values()]), strict=True)
            totals |= {name: piece.view(part.shape) for (name, part), piece in pieces}
        return totals

    def _open(self, message: bytes, local_error: Exception | None) -> Any:
        # Messages come only from the job's own ranks, as in torch's object collectives.
        content = torch.load(io.BytesIO(message), map_location=self.device, weights_only=False)
        if isinstance(content, _Failure):
            raise content.error from local_error
        return content

    @abstractmethod
    def _all_gather(self, message: bytes) -> list[bytes]: ...

    @abstractmethod
    def _all_reduce(self, values: Tensor) -> Tensor: ...

    def _gather_on_first(self, message: bytes) -> list[bytes]:
        return self._all_gather(message)

    def _broadcast(self, message: bytes) -> bytes:
        return self._all_gather(message)[0]


class _GroupWorld(_ConnectedWorld):
    def __init__(self, device: torch.device, wire: torch.device, group: Any) -> None:
        super().__init__(device)
        self.wire, self.group = wire, group
        self.rank, self.size = position(group)

    def _all_gather(self, message: bytes) -> list[bytes]:
        messages = [b""] * self.size
        with self._on_the_wire():
            dist.all_gather_object(messages, message, self.group)
        return messages

    def _all_reduce(self, values: Tensor) -> Tensor:
        values = values.to(self.wire)
        dist.all_reduce(values, group=self.group)
        return values

    def _gather_on_first(self, message: bytes) -> list[bytes]:
        messages = [b""] * self.size
        with self._on_the_wire():
            dist.gather_object(message, messages if self.rank == 0 else None, group=self.group, group_dst=0)
        return messages

    def _broadcast(self, message: bytes) -> bytes:
        messages = [message]
        with self._on_the_wire():
            dist.broadcast_object_list(messages, group=self.group, group_src=0)
        return messages[0]

    @contextmanager
    def _on_the_wire(self) -> Iterator[None]:
        """torch sends objects from the current device, which is the first on every rank unless the user has set it."""
        with nullcontext() if self.wire.index is None else torch.get_device_module(self.wire).device(self.wire):
            yield


class _FunctionWorld(_ConnectedWorld):
    """All traffic goes through torchmetrics' `dist_sync_fn`, an all-gather of tensors."""

    def __init__(self, device: torch.device, wire: torch.device, group: Any, sync_fn: SyncFunction) -> None:
        super().__init__(device)
        self.group, self.sync_fn, self.wire = group, sync_fn, wire
        # The function need not use torch.distributed, so only its output can tell this rank's place.
        name = os.urandom(16)
        names = self._all_gather(name)
        self.rank, self.size = names.index(name), len(names)

    def _all_gather(self, message: bytes) -> list[bytes]:
        lengths = [int(n) for n in self.sync_fn(torch.tensor([len(message)], device=self.wire), group=self.group)]
        padded = np.frombuffer(bytearray(message.ljust(max(lengths))), np.uint8)
        received = self.sync_fn(torch.from_numpy(padded).to(self.wire), group=self.group)
        return [tensor[:length].cpu().numpy().tobytes() for tensor, length in zip(received, lengths, strict=True)]

    def _all_reduce(self, values: Tensor) -> Tensor:
        return torch.stack(self.sync_fn(values.to(self.wire), group=self.group)).sum(0)


def _attempt(task: Callable[[], object]) -> tuple[bytes, Exception | None]:
    try:
        return _serialize(task()), None
    except Exception as error:
        return _serialize(_portable(error)), error


def _portable(error: Exception) -> _Failure:
    try:
        return _Failure(pickle.loads(pickle.dumps(error)))
    except Exception:
        return _Failure(RuntimeError(f"{type(error).__name__}: {error}"))


def _serialize(content: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(content, buffer, pickle_protocol=4)
    return buffer.getvalue()
