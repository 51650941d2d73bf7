"""Images of bytes to the pixels that a model takes, as its own processor makes them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
lazy from PIL import Image

#: By Pillow's numbers, which processors use. Its other filters are closest to bicubic.
_RESAMPLING = {0: "nearest-exact", 2: "bilinear"}
#: One to enlarge and two to shrink, of which one is tall and one is wide.
_PROBED_SIZES = ((28, 28), (701, 423), (410, 640))
#: The mean error that rounding explains, as a share of the pixels' spread.
_TOLERANCE = 0.005
#: A processor's switches, and the settings of each.
_STEPS = {
    "do_resize": ("size", "resample", "crop_pct"),
    "do_center_crop": ("crop_size",),
    "do_rescale": ("rescale_factor",),
    "do_normalize": ("image_mean", "image_std"),
}


def preprocessing_for(processor: Any, num_channels: int) -> Callable[[Tensor], Tensor]:
    """The usual steps, which run on the device and in batches, if they give the processor's pixels. Or else its own."""
    own = ThroughProcessor(processor, num_channels)
    # Settings that the usual steps cannot read are one more way not to match.
    with suppress(KeyError, TypeError, ValueError, RuntimeError):
        usual = UsualSteps(processor.to_dict(), num_channels)
        pairs = ((own(image), usual(image)) for image in (probe_image(*size) for size in _PROBED_SIZES))
        if all(a.shape == b.shape and (a - b).abs().mean() < _TOLERANCE * a.std() for a, b in pairs):
            return usual
    return own


def steps_of(processor: Any) -> str:
    """The settings that change its pixels, spelled alike for every release of transformers."""
    settings = processor.to_dict()

    def spelled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: part for key, part in sorted(value.items()) if part is not None}
        return [*map(spelled, value)] if isinstance(value, list | tuple) else round(float(value), 6)

    names = [name for switch, names in _STEPS.items() if settings.get(switch) for name in names]
    return ", ".join(f"{name}={spelled(settings[name])}" for name in names if settings.get(name) is not None)


def probe_image(height: int, width: int) -> Tensor:
    """Coloured patches with sharp edges, on which filters and crops differ."""
    patches = torch.from_numpy(np.random.default_rng(0).integers(256, size=(1, 3, 23, 23), dtype=np.uint8))
    return nn.functional.interpolate(patches, (height, width))


class ThroughProcessor:
    """Calls the processor, on the CPU."""

    def __init__(self, processor: Any, num_channels: int) -> None:
        self.processor, self.num_channels = processor, num_channels

    def __call__(self, images: Tensor) -> Tensor:
        levels = _with_channels(images.float(), self.num_channels).round().byte()
        pictures = [Image.fromarray(array) for array in levels.permute(0, 2, 3, 1).squeeze(3).cpu().numpy()]
        # A grey picture has no axis for its channel, and processors want one.
        inputs = pictures if self.num_channels > 1 else list(levels.cpu().numpy())
        pixels: Tensor = self.processor(inputs, return_tensors="pt")["pixel_values"].float().to(images.device)
        return pixels


class UsualSteps:
    """Resizes, crops and normalizes by a processor's `settings`."""

    def __init__(self, settings: dict[str, Any], num_channels: int) -> None:
        self.settings, self.num_channels = settings, num_channels
        scale = settings["rescale_factor"] if settings.get("do_rescale") else 1
        moments = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0.0, 1.0)
        self.mean, self.std = (
            torch.tensor(m, dtype=torch.float32, device="cpu").view(-1, 1, 1) / scale for m in moments
        )

    def __call__(self, images: Tensor) -> Tensor:
        resized, cropped = self._sizes(*images.shape[2:])
        mode = _RESAMPLING.get(int(self.settings.get("resample", 2)), "bicubic")
        top, left = ((size - crop) // 2 for size, crop in zip(resized, cropped, strict=True))
        # Negative padding crops.
        margins = -left, cropped[1] + left - resized[1], -top, cropped[0] + top - resized[0]
        images = nn.functional.pad(_resized(images, resized, mode), margins).float()
        mean, std = (moment.to(images.device, non_blocking=True) for moment in (self.mean, self.std))
        return (_with_channels(images, self.num_channels) - mean).div_(std)

    def _sizes(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The size after resizing and the size after cropping."""
        size, crop = self.settings.get("size") or {}, self.settings.get("crop_size")
        cropped = (crop["height"], crop["width"]) if crop and self.settings.get("do_center_crop") else None
        share = self.settings.get("crop_pct")
        if not self.settings.get("do_resize", True):
            resized = height, width
        elif size.get("height"):
            resized = int(size["height"] / (share or 1)), int(size["width"] / (share or 1))
        elif (edge := size["shortest_edge"]) >= 384 and share:  # ConvNeXt's processor warps large images
            resized = edge, edge
        else:
            short, cropped = (int(edge / share), cropped or (edge, edge)) if share else (edge, cropped)
            long = int(short * max(height, width) / min(height, width))
            resized = (short, long) if height <= width else (long, short)
        return resized, cropped or resized


def _with_channels(images: Tensor, num_channels: int) -> Tensor:
    return images.mean(1, keepdim=True) if num_channels == 1 else images.expand(-1, 3, -1, -1)


def _resized(images: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    """As Pillow does: across and then down, each time in 8 bits. DINOv2 notices the rounding."""
    interpolate = partial(nn.functional.interpolate, mode=mode, antialias=mode != "nearest-exact")
    if images.device.type == "cpu":  # only there does torch resize bytes
        return interpolate(images, size)
    for step in ((images.shape[2], size[1]), size):
        if images.shape[2:] != step:
            images = interpolate(images.float(), step).round_().clamp_(0, 255)
    return images
