"""Small copies of images, for figures and pages."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchmetrics_frontier.data.arrays import as_batch, is_numeric_array
from torchmetrics_frontier.data.pictures import is_pil, pixels_of

_LONGEST_SIDE, _SHORTEST_SIDE = 128, 8
#: Past this, all thumbnails are halved.
_MAX_BYTES = 2**27


class Thumbnails:
    """An epoch's, by position and on the CPU, since only its end tells which of them are worth showing.

    If any sample is not an image, there are none.
    """

    def __init__(self, are_images: bool) -> None:
        self._are_images, self._side, self._bytes = are_images, _LONGEST_SIDE, 0
        self._images: list[Tensor] | None = []

    def add(self, samples: Any) -> None:
        if self._images is None:
            return
        batches = (
            [_as_images(item, 1, self._are_images) for item in samples]
            if isinstance(samples, list | tuple)
            else [_as_images(samples, 0, self._are_images)]
        )
        for batch in batches:
            if batch is None:
                self._images = None
                return
            small = _in_8_bits(_shrunk(batch, self._side)).cpu()
            self._images += small.unbind()
            self._bytes += small.numel()
        if self._bytes > _MAX_BYTES and self._side > _SHORTEST_SIDE:
            self._side = max(self._images[-1].shape[1:]) // 2
            self._images = [_shrunk(image[None], self._side)[0].byte() for image in self._images]
            self._bytes = sum(image.numel() for image in self._images)

    def at(self, position: int) -> np.ndarray[Any, Any] | None:
        return self._images[position].numpy() if self._images else None


def thumbnail(sample: Any, side: int, is_image: bool) -> np.ndarray[Any, Any] | None:
    """Bytes in shape (channels, H, W), if the sample is an image."""
    if (batch := _as_images(sample, 1, is_image)) is None:
        return None
    small = _shrunk(batch.cpu(), side, antialias=True)
    return (small.round().byte() if batch.dtype == torch.uint8 else _in_8_bits(small))[0].numpy()


def _as_images(samples: Any, missing_axes: int, are_images: bool) -> Tensor | None:
    """Shape (n, H, W) may as well hold series, so it counts only if the samples are known to be images."""
    if is_pil(samples):
        return pixels_of(samples)[None]
    if not (isinstance(samples, Tensor) or is_numeric_array(samples)) or samples.ndim + missing_axes < 3:
        return None
    if isinstance(samples, Tensor) and samples.is_complex():
        return None
    batch = as_batch(samples[(None,) * missing_axes], "`samples`")
    batch = batch[:, None] if batch.ndim == 3 and are_images else batch
    return batch if batch.ndim == 4 and batch.shape[1] in (1, 3) and min(batch.shape[2:]) > 1 else None


def _shrunk(images: Tensor, side: int, antialias: bool = False) -> Tensor:
    """On their device, and by default from four pixels each: reading all could take as long as a GPU's extraction."""
    height, width = images.shape[-2:]
    factor = min(1.0, side / max(height, width))
    size = max(1, round(factor * height)), max(1, round(factor * width))
    return interpolate(images.float(), size, mode="bilinear", antialias=antialias)


def _in_8_bits(images: Tensor) -> Tensor:
    """Each over its own range, as it will be shown."""
    images = images.nan_to_num(0.0, 0.0, 0.0)
    low, high = images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)
    return ((images - low) / (high - low).clamp(min=1e-12) * 255).round().to(torch.uint8)
