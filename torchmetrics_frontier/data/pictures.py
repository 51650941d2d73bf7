"""Pillow images as tensors. They are known by their methods, so Pillow stays optional."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Pictures(list[Any]):
    """A batch of images that were read from files. Only `ImageFeatures` takes them as they are."""

    def as_tensors(self) -> Iterator[Tensor]:
        """RGB in [0, 1] and in shape (n, 3, H, W), one for each run of images of a size."""
        for _, run in groupby(self, lambda image: image.size):
            yield torch.stack([(pixels / (white or 1)).expand(3, -1, -1) for pixels, white in map(pil_pixels, run)])


def is_pil(image: Any) -> bool:
    return hasattr(image, "getbands")


def pil_pixels(image: Any) -> tuple[Tensor, int | None]:
    """A Pillow image in shape (channels, H, W), and the value of white if its mode has one."""
    if image.mode.startswith("I;16"):
        return torch.from_numpy(np.asarray(image).astype(np.int32))[None], 65535
    if image.mode in ("I", "F"):
        return torch.from_numpy(np.array(image))[None], None
    # Transparency is dropped, as models' processors do. A palette's must become a channel first.
    colour = (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    return torch.from_numpy(np.array(colour)).permute(2, 0, 1), 255
