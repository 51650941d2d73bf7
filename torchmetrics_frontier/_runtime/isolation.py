"""Keeps the training run's global settings out of a computation, and the computation out of the run."""

import functools
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from torchmetrics_frontier._runtime.closures import tensors_behind
from torchmetrics_frontier._runtime.devices import CPU

HALF_DTYPES = (torch.float16, torch.bfloat16)
#: Inside `plain_float32`, what puts the user's precision of products and default device back.
_override: ContextVar[ExitStack | None] = ContextVar("override", default=None)


def untraced[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.compiler.disable`, without the second that importing the compiler takes if nothing is compiled."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        guarded = torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function
        return guarded(*args, **kwargs)

    return call


@contextmanager
def plain_float32() -> Iterator[None]:
    """Run in float32 without gradients, whatever the caller's autocast, precision, defaults and inference mode."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(_no_autocast())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        override = stack.enter_context(ExitStack())
        stack.callback(_override.reset, _override.set(override))
        _override_settings(override)
        yield


def _override_settings(undo: ExitStack) -> None:
    """Those that a user's own function gets back."""
    _use_full_precision(undo)
    if torch.get_default_device() != CPU:
        undo.enter_context(CPU)


def _use_full_precision(undo: ExitStack) -> None:
    """Turn off TF32 and bfloat16 in products and convolutions."""
    backends: Any = torch.backends
    products = [backends.cuda.matmul, backends.mkldnn.matmul]
    # torch refuses to read its older setting once the two disagree, so that one changes too if it can be read.
    with suppress(RuntimeError):
        if (older := torch.get_float32_matmul_precision()) != "highest":
            for backend in products:
                undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            undo.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")
    # From the root down, so that a setting that only inherits is never written, and goes on inheriting.
    layers = [layer for library in (backends.cudnn, backends.mkldnn) for layer in (library.conv, library.rnn)]
    for backend in (backends, backends.cudnn, *products, *layers):
        if backend.fp32_precision != "ieee":
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"


@contextmanager
def seeded(device: torch.device, *seeds: int) -> Iterator[None]:
    """Seed the global generators for code that takes no generator, and put them back afterwards.

    The seeds are scrambled, so that the draws never repeat those that a user made after `manual_seed(0)`.
    """
    seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            backend = torch.get_device_module(device)
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def call_frozen(function: Callable[[Any], Any], batch: Any, autocast: torch.dtype | None = None) -> Any:
    """Call a user's extractor or generator in eval mode and without gradients, and leave it as found.

    It runs alike in `update` and in `compute`: with the user's precision of products, and with the `autocast` given.
    """
    owner = getattr(function, "__self__", function)
    with ExitStack() as stack:
        weight = None
        if isinstance(owner, nn.Module):
            for module in owner.modules():
                stack.callback(setattr, module, "training", module.training)
                module.training = False
            weight = next((t for t in chain(owner.parameters(), owner.buffers()) if t.is_floating_point()), None)

        def adapt(tensor: Tensor) -> Tensor:
            if weight is not None:
                return tensor.to(weight.dtype if tensor.is_floating_point() else tensor.dtype).to(weight.device)
            # Half precision comes from the trainer, unless the function has weights in it.
            if tensor.dtype not in HALF_DTYPES or any(own.dtype == tensor.dtype for own in tensors_behind(function)):
                return tensor
            return tensor.float()

        batch = apply_to_collection(batch, Tensor, adapt)
        stack.enter_context(torch.no_grad())
        stack.enter_context(_no_autocast())
        if autocast is not None:
            stack.enter_context(torch.autocast(batch.device.type, autocast))
        if (override := _override.get()) is not None:
            override.close()
            stack.callback(_override_settings, override)
        return function(batch)


def _autocast_devices() -> list[str]:
    return [device for device in ("cpu", "cuda", "mps", "xpu") if torch.is_autocast_enabled(device)]


@contextmanager
def _no_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device in _autocast_devices():
            stack.enter_context(torch.autocast(device, enabled=False))
        yield
