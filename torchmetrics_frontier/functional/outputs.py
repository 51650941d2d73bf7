"""Results as float64 tensors."""

from typing import Any, TypeVar, overload

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU, working_device
from torchmetrics_frontier.estimation.curves import FrontierCurve, PRDCurve

SomeCurve = TypeVar("SomeCurve", bound=FrontierCurve | PRDCurve)


@overload
def as_output(value: float, device: torch.device = CPU) -> Tensor: ...
@overload
def as_output(value: float | SomeCurve, device: torch.device = CPU) -> Tensor | SomeCurve: ...
def as_output(value: Any, device: torch.device = CPU) -> Any:
    """A scalar tensor or a curve of tensors, on `device` so that NCCL can reduce it."""
    if isinstance(value, tuple):
        return type(value)(*(column.to(working_device(device)) for column in value))
    return torch.tensor(value, dtype=torch.float64, device=working_device(device))
