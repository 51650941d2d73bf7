"""Pillow images as tensors. They are known by their methods, so Pillow stays optional."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy from PIL import Image

Range = tuple[float, float]
#: The ranges that images with more than 8 bits have unless they are given one.
_DEEP_RANGES: dict[str, Range] = {"I": (0, 65535), "F": (0, 1)}
#: Images are refused if more than this share of their values is further outside the range than this share of it.
STRAY_SHARE, STRAY_DISTANCE = 0.01, 0.25


class Pictures(list[Any]):
    """A batch of images that were read from files. Only `ImageFeatures` takes them as they are."""

    def as_tensors(self) -> Iterator[tuple[Tensor, str]]:
        """RGB in [0, 1] and in shape (n, 3, H, W), for each run of images of a size, with the name of its first."""
        for batch, name in stacked(self):
            yield as_unit(batch.expand(-1, 3, -1, -1)), name


def is_pil(image: Any) -> bool:
    return hasattr(image, "getbands")


def name_of(image: Any) -> str:
    return getattr(image, "filename", "") or "a Pillow image"


def pixels_of(image: Any) -> Tensor:
    """As they are stored, in shape (channels, H, W)."""
    if image.mode[0] in _DEEP_RANGES:
        return torch.from_numpy(np.asarray(image).astype(np.float32))[None]
    return _in_bytes([image])[0]


def stacked(images: Iterable[Any], value_range: Range | None = None) -> Iterator[tuple[Tensor, str]]:
    """Each run of images of a size and depth as one batch, with the name of its first.

    Those of 8 bits stay bytes. Deeper ones become floats in [0, 1], and `value_range` is for them.
    """
    for (_, is_deep), run in groupby(images, lambda image: (image.size, image.mode[0] in _DEEP_RANGES)):
        alike = list(run)
        batch = torch.stack([_deep_pixels(image, value_range) for image in alike]) if is_deep else _in_bytes(alike)
        if not is_deep and value_range and tuple(value_range) == (0, 1):  # for masks, or the floats of the other side
            batch[batch.amax((1, 2, 3)) == 1] *= 255
        yield batch, name_of(alike[0])


def as_unit(images: Tensor) -> Tensor:
    """Contiguous floats in [0, 1], of such floats or of bytes on the CPU."""
    if images.dtype != torch.uint8:
        return images.contiguous()
    # NumPy asks for huge pages, and so fills new memory five times as fast as torch.
    return torch.from_numpy(np.divide(images.numpy(), 255, dtype=np.float32, order="C"))


def _in_bytes(images: list[Any]) -> Tensor:
    batch = np.empty((len(images), images[0].height, images[0].width, 3), np.uint8)
    for pixels, image in zip(batch, images, strict=True):
        pixels[:] = _on_white(image)
    return torch.from_numpy(batch).permute(0, 3, 1, 2)


def _deep_pixels(image: Any, value_range: Range | None) -> Tensor:
    values, own_range = pixels_of(image), _DEEP_RANGES[image.mode[0]]
    # One extractor may get 16-bit files as one side and floats as the other, with a range such as (-1, 1) for those.
    is_given = value_range is not None and (image.mode == "F" or value_range[1] - value_range[0] > 2)
    black, white = value_range if value_range and is_given else own_range
    unit = (values - black) / (white - black)
    # Signed pixels lie within a hair of the range of 16 bits, so that one allows none outside.
    distance, share = (STRAY_DISTANCE, STRAY_SHARE) if is_given or image.mode == "F" else (0, 0)
    if ((unit - 0.5).abs().nan_to_num(0, 0) > 0.5 + distance).sum() > share * unit.numel():
        raise ValueError(
            f"The values of {name_of(image)} run from {values.min():g} to {values.max():g}, outside [{black:g}, "
            f"{white:g}]. Give their black and white as `ImageFeatures(value_range=...)`, or as `--value-range`."
        )
    return torch.where(unit.isfinite(), unit.clamp(0, 1), torch.nan)


def _on_white(image: Any) -> Any:
    """As a page shows it. The colours under transparent pixels are arbitrary, and mostly black."""
    if not ({"A", "a"} & set(image.getbands()) or "transparency" in image.info):
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image.convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer).convert("RGB")
    if flat.getextrema() == ((255, 255),) * 3 and len(set(layer.getchannel("A").getextrema())) > 1:
        raise ValueError(
            f"{name_of(image)} is white on a transparent ground, which is read as white. Save it with a ground."
        )
    return flat
