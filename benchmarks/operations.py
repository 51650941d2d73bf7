"""Counts the operations of a job and its waits for the device. On a GPU, launches and waits are most of the time."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
#: These give the host a value, or a shape or an error that depends on the values.
_WAITING = {
    aten._local_scalar_dense,
    aten._linalg_eigh,
    aten._linalg_svd,
    aten._linalg_check_errors,
    aten._unique2,
    aten.bincount,
    aten.masked_select,
    aten.nonzero,
    aten.unique_consecutive,
}


class Count(NamedTuple):
    operations: int
    waits: int


def count(job: Callable[[], object]) -> Count:
    """On the CPU. Views are free. A copy to or from the host is a wait, and shows there as a call of `cpu` or `to`."""
    operations, waits = [], []

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            kind = operation.overloadpacket
            has_mask = kind is aten.index and any(getattr(index, "dtype", None) == torch.bool for index in args[1])
            operations.append(not operation.is_view)
            waits.append(kind in _WAITING or has_mask)
            return operation(*args, **kwargs or {})

    class Copies(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            is_from_host = function is torch.Tensor.to and not args[0].untyped_storage().resizable()
            waits.append(function in (torch.Tensor.cpu, torch.Tensor.tolist) or is_from_host)
            return function(*args, **kwargs or {})

    with Copies(), Operations():
        job()
    return Count(sum(operations), sum(waits))
