"""Matrix products at the best speed that the processor has."""

import torch
from torch import Tensor
from torch.nn.functional import pad

_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
#: In multiplications. Below this, preparing a product for oneDNN takes longer than it saves.
_LARGE_PRODUCT = 2**23


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix`, rounded alike wherever a row stands."""
    width = matrix.shape[-1]
    is_plain = matrix.ndim == 2 and rows.device.type == "cpu" and rows.dtype == torch.float32
    if _HAS_BOTH_LIBRARIES and is_plain and rows.numel() * width >= _LARGE_PRODUCT:
        # On AMD's processors MKL reaches as little as half of oneDNN's speed. This is torch's public door to oneDNN.
        image, kernel = rows.contiguous()[None, :, None].permute(0, 3, 1, 2), matrix.T[:, :, None, None]
        return torch.mkldnn_convolution(image, kernel, None, (0, 0), (1, 1), (1, 1), 1)[0, :, :, 0].T
    if rows.device.type != "cpu" or width % 16 == 0:
        return rows @ matrix
    # For some odd widths MKL rounds by the output's address.
    return (rows @ pad(matrix, (0, -width % 16)))[..., :width]
