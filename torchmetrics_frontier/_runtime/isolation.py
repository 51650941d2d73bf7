"""Keeps the training run's global settings out of a computation, and the computation out of the run."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn


@contextmanager
def plain_float32() -> Iterator[None]:
    """Run in float32 without gradients, whatever the caller's autocast, matmul precision, dtype and inference mode."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(_no_autocast())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        backends: Any = torch.backends
        for backend in (backends.cuda.matmul, backends.mkldnn.matmul):
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # torch refuses to read its older setting once the two disagree, so that one changes too if it can be read.
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "ieee"
        yield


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


def call_frozen(function: Callable[[Any], Any], batch: Any) -> Any:
    """Call a user's extractor or generator in eval mode, without gradients or autocast, and leave it as found."""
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
                return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else tensor.dtype)
            from_autocast = tensor.dtype in (torch.float16, torch.bfloat16) and _autocast_devices()
            return tensor.float() if from_autocast else tensor

        batch = apply_to_collection(batch, Tensor, adapt)
        with torch.no_grad(), _no_autocast():
            return function(batch)


def _autocast_devices() -> list[str]:
    return [device for device in ("cpu", "cuda", "mps", "xpu") if torch.is_autocast_enabled(device)]


@contextmanager
def _no_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device in _autocast_devices():
            stack.enter_context(torch.autocast(device, enabled=False))
        yield
