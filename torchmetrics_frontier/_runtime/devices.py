"""Where rows are processed, and in which blocks and precision."""

import torch
from torch import Tensor

CPU = torch.device("cpu")


def widest_dtype(device: torch.device) -> torch.dtype:
    """float64, unless the device refuses it, as Apple's MPS does."""
    try:
        return torch.empty(0, dtype=torch.float64, device=device).dtype
    except TypeError:
        return torch.float32


def working_device(device: torch.device) -> torch.device:
    """Where rows from `device` are processed. The fits need float64."""
    return device if widest_dtype(device) == torch.float64 else CPU


def block_size(width: int, device: torch.device) -> int:
    """Rows per block: a cache's worth on the CPU, and enough to hide the kernel launches on an accelerator."""
    values, most = (2**19, 2**11) if device.type == "cpu" else (2**26, 2**16)
    return min(most, 1 << max(4, (values // width).bit_length() - 1))


def cached_blocks(rows: Tensor) -> tuple[Tensor, ...]:
    """Several passes over one block cost little more than one, since it stays in the cache."""
    return torch.split(rows, block_size(rows.shape[1], rows.device))
