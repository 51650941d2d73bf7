"""A second device that holds its values on the CPU, and refuses what CUDA or MPS would refuse.

It registers itself for good through experimental API of torch, so only a worker process imports this file.
"""

import contextlib
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _python_dispatch, backend_registration

aten = torch.ops.aten
#: CUDA lets these take their indices from the CPU.
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class _Backend(backend_registration._DummyBackendModule):
    """Its draws come from the CPU's generator, so it has no state of its own."""

    def get_rng_state(self, device=None):
        return torch.empty(0)

    def set_rng_state(self, state, device=None):
        pass

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("second", _Backend())
DEVICE = torch.device("second", 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        geometry = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **geometry)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("A tensor of the second device has outlived its emulation.")

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __deepcopy__(self, memo):
        twin = OnDevice(self.held.clone())
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin

    def numpy(self):
        raise TypeError("A tensor on the second device cannot become an array.")

    def tolist(self):
        return self.held.tolist()


class _Operations(_python_dispatch.TorchDispatchMode):
    def __init__(self, has_float64):
        super().__init__()
        self.has_float64 = has_float64

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, operation.overloadpacket
        tensors = _tensors_in([*args, *kwargs.values()])
        reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
        writes_device = kwargs["device"].type == DEVICE.type if kwargs.get("device") else reads_device
        if not (reads_device or writes_device):
            return operation(*args, **kwargs)
        if kind is aten._has_compatible_shallow_copy_type:
            return all(isinstance(tensor, OnDevice) for tensor in tensors)
        if kind is aten.copy_:
            writes_device = isinstance(args[0], OnDevice)
        elif reads_device:
            _refuse_mixing(
                operation, [args[0], *args[2:3]] if kind in _INDEXING and args[0].device == DEVICE else tensors
            )
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{operation} got a generator of the CPU for the second device.")

        options = {name: _mapped(_held, value) for name, value in kwargs.items()}
        result = operation(*_mapped(_held, args), **options | ({"device": "cpu"} if kwargs.get("device") else {}))
        if not writes_device:
            return result
        return _mapped(lambda held: self._wrapped(held, operation, args, kwargs, tensors), result)

    def _wrapped(self, held, operation, args, kwargs, inputs):
        if held.dtype == torch.float64 and not self.has_float64:
            raise TypeError("The second device has no float64.")
        written = next((tensor for tensor in inputs if getattr(tensor, "held", None) is held), None)
        if written is not None and operation._schema.is_mutable:
            if (written.shape, written.stride()) == (held.shape, held.stride()):
                return written
            return _python_dispatch.return_and_correct_aliasing(operation, args, kwargs, OnDevice(held))
        if operation.is_view:
            with torch.inference_mode(args[0].is_inference()):
                return OnDevice(held)
        return OnDevice(held)


def _tensors_in(values):
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in flat if isinstance(item, torch.Tensor)]


def _mapped(function, value):
    """torch's own `tree_map` would take most of the time."""
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _held(tensor):
    return getattr(tensor, "held", tensor)


def _refuse_mixing(operation, tensors):
    if any(tensor.ndim and not isinstance(tensor, OnDevice) for tensor in tensors):
        raise RuntimeError(f"{operation} expected all tensors to be on the same device.")


class _Constructors(TorchFunctionMode):
    """torch builds tensors from Python data below the dispatcher, so those are built on the CPU first."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (
            function in (torch.tensor, torch.as_tensor)
            and torch.device(kwargs.get("device") or "cpu").type == DEVICE.type
        ):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function is torch.Tensor.__getitem__ and isinstance(args[0], OnDevice):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            args = args[0], tuple(torch.as_tensor(i) if isinstance(i, list | np.ndarray) else i for i in indices)
        return function(*args, **kwargs)


@contextlib.contextmanager
def second_device(has_float64):
    cpu_generator = torch.Generator

    class Generator(cpu_generator):
        def __new__(cls, device="cpu"):
            return cpu_generator()

    with (
        mock.patch.object(torch, "Generator", Generator),
        torch.autograd.set_multithreading_enabled(False),
        _Constructors(),
        _Operations(has_float64),
    ):
        yield DEVICE
