"""Principal axes."""

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.linalg.products import product

#: Power steps pay from this rank on, and give about this share of their axes accurately.
_MIN_POWER_RANK, _TRUSTED_SHARE = 128, 0.8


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
    return torch.as_tensor(basis, dtype=rows.dtype)
