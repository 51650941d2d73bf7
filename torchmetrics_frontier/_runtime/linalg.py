"""The linear algebra that all metrics share: products, nearest rows, sums by group, quantiles and principal axes."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from torchmetrics_frontier._runtime.devices import block_size

_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
#: In multiplications. Below this, preparing a product for oneDNN takes longer than it saves.
_LARGE_PRODUCT = 2**23
#: Coordinates are clamped to this, so that squared distances stay within float32.
FARTHEST = 1e15
#: Squared distances between neighbours, over those from the centre, below which float32 confuses the neighbours.
RESOLUTION_OF_FLOAT32 = 1e-4
#: A sum of all rows is taken in so many parts. Threads can share those, and one long sum in float32 would lose digits.
_NUM_PARTS = 32
#: Power steps pay from this rank on, and give about this share of their axes accurately.
_MIN_POWER_RANK, _TRUSTED_SHARE = 128, 0.8


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix`, rounded alike wherever a row stands."""
    width = matrix.shape[-1]
    if matrix.ndim == 2 and is_for_onednn(rows, width):
        return linear(rows, matrix.T)
    if rows.device.type != "cpu" or width % 16 == 0:
        return rows @ matrix
    # For some odd widths MKL rounds by the output's address.
    return (rows @ pad(matrix, (0, -width % 16)))[..., :width]


def is_for_onednn(rows: Tensor, width: int) -> bool:
    """Whether their product with so many columns is. On AMD's processors MKL reaches as little as half of its speed."""
    is_plain = rows.device.type == "cpu" and rows.dtype == torch.float32
    return _HAS_BOTH_LIBRARIES and is_plain and rows.numel() * width >= _LARGE_PRODUCT


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`."""
    if not is_for_onednn(rows, len(weight)):
        return torch.nn.functional.linear(rows, weight, bias)
    # A convolution is torch's public door to oneDNN.
    image = rows.contiguous()[None, :, None].permute(0, 3, 1, 2)
    return torch.mkldnn_convolution(image, weight[:, :, None, None], bias, (0, 0), (1, 1), (1, 1), 1)[0, :, :, 0].T


def as_queries(points: Tensor) -> Tensor:
    """Extend points so that `as_queries(x) @ as_targets(y)` holds their squared distances."""
    norms = torch.linalg.vector_norm(points, dim=1, keepdim=True) ** 2
    return torch.cat([points, norms, torch.ones_like(norms)], 1)


def as_targets(points: Tensor) -> Tensor:
    """The right factor for `as_queries`."""
    lifted = as_queries(points)
    return torch.cat([-2 * lifted[:, :-2], lifted[:, -2:].flip(1)], 1).T


def nearest(queries: Tensor, targets: Tensor) -> Tensor:
    """The index of each query's nearest target, without holding all distances at once."""
    size = max(512, block_size(targets.shape[1], queries.device))
    # Allocated once: small results between the large products would keep the heap from reusing their memory.
    indices = torch.empty(len(queries), dtype=torch.int64, device=queries.device)
    for block, result in zip(queries.split(size), indices.split(size), strict=True):
        result.copy_(product(block, targets).argmin(1))
    return indices


def sign_groups(values: Tensor) -> Tensor:
    """A number for each pattern of positive columns."""
    return ((values > 0) << torch.arange(values.shape[1], device=values.device)).sum(1)


def group_sums(rows: Tensor, groups: Tensor, num_groups: int, weights: Tensor) -> Tensor:
    """The weighted sum of the rows of each group. Unlike `index_add_`, a bag adds in a fixed order on every device."""
    if num_groups == 1:
        positions = torch.arange(len(rows), device=rows.device)
        starts = positions[:: 1 + len(rows) // _NUM_PARTS].contiguous()
        return embedding_bag(positions, rows, starts, mode="sum", per_sample_weights=weights).sum(0, keepdim=True)
    order = groups.argsort(stable=True)
    offsets = torch.searchsorted(groups.index_select(0, order), torch.arange(num_groups, device=groups.device))
    return embedding_bag(order, rows, offsets, mode="sum", per_sample_weights=weights.index_select(0, order))


def group_counts(groups: Tensor, num_groups: int) -> Tensor:
    """As floats. Unlike `bincount`, it does not wait for the device."""
    one = torch.ones(1, device=groups.device)
    return one.new_zeros(num_groups).index_add_(0, groups, one.expand(len(groups)))


def group_products(rows: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """The sum of the outer products of the rows of each group, which are never formed."""
    (length, width), order = rows.shape, groups.argsort(stable=True)
    starts = torch.searchsorted(groups.index_select(0, order), torch.arange(num_groups, device=groups.device))
    offsets = (length * torch.arange(width, device=groups.device)[:, None] + starts).flatten()
    weights = rows.index_select(0, order).T.flatten()
    sums = embedding_bag(order.repeat(width), rows, offsets, mode="sum", per_sample_weights=weights)
    return sums.view(width, num_groups, width).transpose(0, 1)


def group_squares(rows: Tensor, groups: Tensor, num_groups: int, weights: Tensor) -> Tensor:
    """Like `group_sums` of the squares, which are never all held at once."""
    size = 2 * block_size(rows.shape[1], rows.device)
    squares, sums = rows.new_empty(rows[:size].shape), rows.new_zeros(num_groups, rows.shape[1])
    for part, index, own in zip(*(whole.split(size) for whole in (rows, groups, weights)), strict=True):
        sums += group_sums(torch.mul(part, part, out=squares[: len(part)]), index, num_groups, own)
    return sums


def group_means(rows: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """Zero for an empty group."""
    counts = group_counts(groups, num_groups).clamp(min=1)
    return group_sums(rows, groups, num_groups, rows.new_ones(len(rows))) / counts[:, None]


def quantile(values: Tensor, level: float) -> Tensor:
    """An order statistic along the first dimension. Unlike `median`, sorting is deterministic on CUDA."""
    return values.sort(0).values[round(level * (len(values) - 1))]


def centre_and_spread(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The median of a few rows, and half their usual largest distance from it in any column. Halves stay finite."""
    few = rows[:63]
    centre = quantile(few, 0.5)
    return centre, quantile((few / 2 - centre / 2).abs().amax(1), 0.5)


def principal_axes(rows: Tensor, dtype: torch.dtype, share: float = 1.0) -> tuple[Tensor, Tensor]:
    """The descending sums of squares of centred `rows` along their principal axes, and the axes as columns.

    With a `share` below 1, they end with the axis at which that share of the squares is reached.
    Products are taken in `dtype`. The decomposition is in float64, so that its rounding, which depends on the
    number of threads, vanishes from a float32 result.
    """
    is_wide = rows.shape[1] > len(rows)
    tall = rows.T if is_wide else rows
    gram = tall.new_zeros(tall.shape[1], tall.shape[1], dtype=dtype)
    for block in tall.split(4096):
        lines = block.T.to(dtype).contiguous()
        for start in range(0, len(gram), 256):  # `eigh` reads only the lower triangle
            gram[start:, start : start + 256] += product(lines[start:], lines[start : start + 256].T)
    squares, axes = _descending(gram.double()) if share == 1 else _leading(gram.double(), share)
    if is_wide:
        axes = torch.nn.functional.normalize(rows.T @ axes.to(rows.dtype), dim=0)
    return squares, axes.to(rows.dtype)


def _descending(gram: Tensor) -> tuple[Tensor, Tensor]:
    squares, axes = torch.linalg.eigh(gram)
    return squares.flip(0).clamp(min=0), axes.flip(1)


def _leading(gram: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The leading axes of real features lie well within a quarter of all dimensions, which power steps find fast."""
    gram, rank = gram.tril() + gram.tril(-1).T, len(gram) // 4

    def count(squares: Tensor) -> int:
        return int((squares.cumsum(0) < share * gram.trace()).sum()) + 1

    if rank >= _MIN_POWER_RANK:
        basis = torch.randn(len(gram), rank, generator=torch.Generator().manual_seed(0), device="cpu").to(gram)
        basis = torch.linalg.qr(gram @ (gram @ basis)).Q
        squares, axes = _descending(basis.T @ gram @ basis)
        if count(squares) <= _TRUSTED_SHARE * rank:
            return squares[: count(squares)], basis @ axes[:, : count(squares)]
    squares, axes = _descending(gram)
    return squares[: count(squares)], axes[:, : count(squares)]


def leading_subspace(rows: Tensor, rank: int, generator: torch.Generator) -> Tensor:
    """An orthonormal basis close to the first `rank` principal axes, by a randomized power step (Halko et al. 2011)."""
    mixing = torch.randn(len(rows), min(rank, *rows.shape), generator=generator, device="cpu").to(rows)
    basis = torch.linalg.qr((rows.T @ mixing).double()).Q.to(rows.dtype)
    basis = torch.linalg.qr((rows.T @ (rows @ basis)).double()).Q
    return torch.as_tensor(basis, dtype=rows.dtype, device=rows.device)
