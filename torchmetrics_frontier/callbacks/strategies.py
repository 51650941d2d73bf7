"""What changes when the ranks share one model, and do not each hold a copy."""

from collections.abc import Callable
from typing import Any

import torch

from torchmetrics_frontier.callbacks.namespaces import is_a
from torchmetrics_frontier.data.source import Share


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
    batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
    by_rank = gather_integers(trainer, [min(count, 2**62) for count in batches])
    if any(counts != by_rank[0] for counts in by_rank):
        raise ValueError(
            f"A sharded model samples on all ranks together, but they have {by_rank} batches. "
            "Give them equally many, as `DistributedSampler` does."
        )


def call_with_weights(trainer: Any, pl_module: Any, function: Callable[[], Any]) -> Any:
    """FSDP gathers the module's own weights only for a forward pass, so there `function` runs as one."""
    if not is_a(trainer.strategy, "FSDPStrategy"):
        return function()
    own = vars(pl_module).get("forward")

    def restore() -> None:
        vars(pl_module).pop("forward", None)
        if own is not None:
            pl_module.forward = own

    def forward(_: None) -> Any:
        restore()
        return function()

    pl_module.forward = forward
    try:
        return trainer.strategy.model(None)  # torch 2.6 wants an argument
    finally:
        restore()
