"""What a user's function works with, as far as can be seen from outside."""

import functools
import inspect
from collections.abc import Iterator

from torch import Tensor, nn
lazy from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
lazy from torch.distributed.tensor import DTensor


def needs_all_ranks(function: object) -> bool:
    """Whether calling `function` on one rank alone would wait for the others."""

    def is_collective(module: nn.Module) -> bool:
        if isinstance(module, nn.parallel.DistributedDataParallel):
            return bool(module.will_sync_module_buffers())
        # FSDP marks the parts of what it wraps. They have no weights until all ranks gather them.
        if isinstance(module, FSDPModule | FullyShardedDataParallel) or hasattr(module, "_is_fsdp_managed_module"):
            return True
        return any(isinstance(weight, DTensor) for weight in module.parameters(recurse=False))

    owners = (item for item in _behind(function) if isinstance(item, nn.Module))
    return any(is_collective(module) for owner in owners for module in owner.modules())


def tensors_behind(function: object) -> Iterator[Tensor]:
    """The weights of the modules that it refers to, and the matrices."""
    for item in _behind(function):
        yield from item.parameters() if isinstance(item, nn.Module) else [item] if isinstance(item, Tensor) else ()


def _behind(function: object) -> list[object]:
    """What it is, is a method of, or refers to."""
    owner = getattr(function, "__self__", function)
    if isinstance(function, functools.partial):
        return [*_behind(function.func), *function.args, *function.keywords.values()]
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        return [*variables.nonlocals.values(), *variables.globals.values()]
    return [owner, *getattr(owner, "__dict__", {}).values()]
