"""What a trainer says of its loaders and ranks, in either of Lightning's two namespaces."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

import pytorch_lightning
import torch

from torchmetrics_frontier.data.source import Share

if TYPE_CHECKING or find_spec("lightning") is None:
    Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Each namespace accepts only its own callbacks."""


def is_a(instance: object, *names: str) -> bool:
    """By the name of its class, in either namespace."""
    return any(kind.__name__ in names for kind in type(instance).__mro__)


def loaders(trainer: Any) -> list[Any]:
    """Those of this validation or test, in the order in which Lightning numbers them."""

    def flattened(nested: Any) -> list[Any]:
        parts = nested.values() if isinstance(nested, Mapping) else nested if isinstance(nested, list | tuple) else ()
        return [loader for part in parts for loader in flattened(part)] or [nested]

    return flattened(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)


def num_batches(trainer: Any) -> list[float]:
    """By loader."""
    counts = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
    return counts if isinstance(counts, list) else [counts]


def shards_the_model(trainer: Any) -> bool:
    strategy = trainer.strategy
    is_sharded = is_a(strategy, "FSDPStrategy", "ModelParallelStrategy") or getattr(strategy, "zero_stage_3", False)
    return bool(is_sharded and trainer.world_size > 1)


def data_share(trainer: Any) -> Share:
    """Tensor-parallel ranks have the same one."""
    sampler = trainer.distributed_sampler_kwargs or {}
    return Share(sampler.get("rank", trainer.global_rank), sampler.get("num_replicas", trainer.world_size))


def repeats_another_rank(trainer: Any) -> bool:
    """Whether this rank is one of a tensor-parallel group, and not its first."""
    strategy = trainer.strategy
    return is_a(strategy, "ModelParallelStrategy") and strategy.device_mesh["tensor_parallel"].get_local_rank() > 0


def gather_integers(trainer: Any, values: list[int]) -> list[list[int]]:
    """Those of every rank. Unlike a reduction by "max", every strategy can do this."""
    gathered = trainer.strategy.all_gather(torch.tensor(values, device=trainer.strategy.root_device))
    return list(gathered.reshape(-1, len(values)).tolist())


def require_equal_batches(trainer: Any) -> None:
    by_rank = gather_integers(trainer, [int(min(count, 2**62)) for count in num_batches(trainer)])
    if any(counts != by_rank[0] for counts in by_rank):
        raise ValueError(
            f"A sharded model samples on all ranks together, but they have {by_rank} batches. "
            "Give them equally many, as `DistributedSampler` does."
        )


def with_weights(trainer: Any) -> AbstractContextManager[Any]:
    """FSDP gathers the module's own weights only for a forward pass, or when asked to."""
    model = trainer.strategy.model
    if not is_a(model, "FullyShardedDataParallel"):
        return nullcontext()
    return cast(AbstractContextManager[Any], model.summon_full_params(model, recurse=False, writeback=False))
