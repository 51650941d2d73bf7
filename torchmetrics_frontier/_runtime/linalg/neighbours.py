"""Squared distances as one product, and nearest neighbours."""

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import block_size
from torchmetrics_frontier._runtime.linalg.products import product

#: Coordinates are clamped to this, so that squared distances stay within float32.
FARTHEST = 1e15
#: Squared distances between neighbours, over those from the centre, below which float32 confuses the neighbours.
RESOLUTION_OF_FLOAT32 = 1e-4


def as_queries(points: Tensor, dtype: torch.dtype) -> Tensor:
    """Extend points so that `as_queries(x) @ as_targets(y)` holds their squared distances.

    The norms ride along as two columns, the second with what the first lost to rounding. The product then cancels
    in the wide accumulator and only the distance is rounded, which makes bfloat16 accurate enough.
    """
    points = points.to(dtype)
    norms = torch.linalg.vector_norm(points, dim=1, keepdim=True, dtype=torch.promote_types(dtype, torch.float32)) ** 2
    high = norms.to(dtype)
    return torch.cat([points, high, (norms - high).to(dtype), points.new_ones(len(points), 2)], 1)


def as_targets(points: Tensor, dtype: torch.dtype) -> Tensor:
    """The right factor for `as_queries`."""
    lifted = as_queries(points, dtype)
    return torch.cat([-2 * lifted[:, :-4], lifted[:, -2:], lifted[:, -4:-2]], 1).T


def nearest(queries: Tensor, targets: Tensor) -> Tensor:
    """The index of each query's nearest target, without holding all distances at once."""
    size = max(512, block_size(targets.shape[1], queries.device))
    # Allocated once: small results between the large products would keep the heap from reusing their memory.
    indices = torch.empty(len(queries), dtype=torch.int64, device=queries.device)
    for block, result in zip(queries.split(size), indices.split(size), strict=True):
        result.copy_(argmin(product(block, targets)))
    return indices


def argmin(distances: Tensor) -> Tensor:
    if distances.device.type != "cpu":
        return distances.argmin(1)
    # NumPy's argmin is several times as fast as torch's. It lacks bfloat16, but distances sort like their bits.
    keys = distances.view(torch.int16) if distances.dtype == torch.bfloat16 else distances
    return torch.from_numpy(keys.numpy().argmin(1))
