"""Results as tensors on the user's device."""

from typing import Any, overload

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU, widest_dtype
from torchmetrics_frontier.data.rows import Floats
from torchmetrics_frontier.estimation.curves import FrontierCurve, PRDCurve


@overload
def as_output(value: float | Floats, device: torch.device = CPU) -> Tensor: ...
@overload
def as_output[SomeCurve: FrontierCurve | PRDCurve](
    value: float | SomeCurve, device: torch.device = CPU
) -> Tensor | SomeCurve: ...
def as_output(value: Any, device: torch.device = CPU) -> Any:
    """A tensor or a curve of tensors, on `device` so that Lightning can keep and reduce it there."""
    if isinstance(value, dict):
        return {name: as_output(part, device) for name, part in value.items()}
    if isinstance(value, tuple):
        return type(value)(*(column.to(widest_dtype(device)).to(device) for column in value))
    return torch.tensor(value, dtype=widest_dtype(device), device=device)
