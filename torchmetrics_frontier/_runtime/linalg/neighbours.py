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
    """Extend points so that `as_queries(x) @ as_targets(y)` holds their squared distances."""
    points = points.to(dtype)
    norms = torch.linalg.vector_norm(points, dim=1, keepdim=True) ** 2
    return torch.cat([points, norms, torch.ones_like(norms)], 1)


def as_targets(points: Tensor, dtype: torch.dtype) -> Tensor:
    """The right factor for `as_queries`."""
    lifted = as_queries(points, dtype)
    return torch.cat([-2 * lifted[:, :-2], lifted[:, -2:].flip(1)], 1).T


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
    return torch.from_numpy(distances.numpy().argmin(1))  # several times as fast as torch's
