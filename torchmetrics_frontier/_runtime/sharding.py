"""Recognizes modules whose forward pass needs all ranks."""

import functools
import inspect
from collections.abc import Iterator

from torch import nn


def needs_all_ranks(function: object) -> bool:
    """Whether calling `function` on one rank alone would wait for the others, as far as can be seen from outside."""
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel  # slow to import
    from torch.distributed.tensor import DTensor

    def is_collective(module: nn.Module) -> bool:
        if isinstance(module, nn.parallel.DistributedDataParallel):
            return bool(module.will_sync_module_buffers())
        # FSDP marks the parts of what it wraps. They have no weights until all ranks gather them.
        if isinstance(module, FSDPModule | FullyShardedDataParallel) or hasattr(module, "_is_fsdp_managed_module"):
            return True
        return any(isinstance(weight, DTensor) for weight in module.parameters(recurse=False))

    return any(is_collective(module) for owner in _modules_behind(function) for module in owner.modules())


def _modules_behind(function: object) -> Iterator[nn.Module]:
    """The module that it is, is a method of, or refers to."""
    held = [getattr(function, "__self__", function)]
    if isinstance(function, functools.partial):
        yield from _modules_behind(function.func)
        held += [*function.args, *function.keywords.values()]
    elif inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        held += [*variables.nonlocals.values(), *variables.globals.values()]
    yield from (item for item in held if isinstance(item, nn.Module))
