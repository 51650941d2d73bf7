"""Image features from a pretrained vision model."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.exceptions import needs_extra
from torchmetrics_frontier.data.rows import as_batch
from torchmetrics_frontier.extractors.pretrained import ModelName, load_model

#: By Pillow's numbers, which processors use. Its other filters are closest to bicubic.
_RESAMPLING = {0: "nearest-exact", 2: "bilinear"}


class ImageFeatures(nn.Module):
    """Maps images to a vision model's pooled features, of shape (n, d).

    It takes (n, 3, H, W), (n, 1, H, W) or (n, H, W), or a list of such images without the first dimension, in any
    sizes. They are resized, cropped and normalized as the model's own processor does, on the model's device.
    An image that is not finite gives a row of NaN.

    Args:
        model: The name or folder of a vision model that transformers can load.
        value_range: Black and white in floating images. Integer images run from 0 to 255. Values a little outside
            are clipped, and a batch with over 1% of its values more than a quarter of the range outside is refused.
        batch_size: The most images that pass through the model at once.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: ModelName = "facebook/dinov2-small",
        *,
        value_range: tuple[float, float] = (0.0, 1.0),
        batch_size: int = 64,
    ) -> None:
        super().__init__()
        if len(value_range) != 2 or not -math.inf < value_range[0] < value_range[1] < math.inf:
            raise ValueError(f"`value_range` must be (black, white) with black < white, got {value_range!r}.")
        self.value_range = value_range
        self.batch_size = arguments.integer("batch_size", batch_size, 1, 2**31)
        with needs_extra("models"):
            import PIL  # noqa: F401  (the processors need it)
            from transformers.models.auto.image_processing_auto import AutoImageProcessor
        self.model, absent = load_model(model)
        # Checkpoints of classifiers come without the pooler, which would then be random.
        self.has_pooler = not any("pooler" in name for name in absent)
        self.settings: dict[str, Any] = AutoImageProcessor.from_pretrained(model).to_dict()
        scale = 255 * (self.settings["rescale_factor"] if self.settings.get("do_rescale") else 1)
        normalizes = self.settings.get("do_normalize")
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = torch.tensor(self.settings[f"image_{name}"] if normalizes else neutral, dtype=torch.float32)
            self.register_buffer(name, values.view(-1, 1, 1) / scale, persistent=False)

    def forward(self, images: Any) -> Tensor:
        if isinstance(images, list | tuple):
            parts = [
                [self._checked(image[None]) for image in images[i : i + self.batch_size]]
                for i in range(0, len(images), self.batch_size)
            ]
        else:
            parts = [[part] for part in self._checked(images).split(self.batch_size)]
        return torch.cat([self._embed(torch.cat([self._preprocess(piece) for piece in part])) for part in parts])

    def _checked(self, images: Any) -> Tensor:
        """The images in [0, 1], in shape (n, channels, H, W)."""
        batch = as_batch(images, "`images`").to(self.mean.device)
        batch = batch[:, None] if batch.ndim == 3 else batch
        if batch.ndim != 4 or batch.shape[1] not in (1, 3):
            raise ValueError(f"Images must have shape (n, 3, H, W), (n, 1, H, W) or (n, H, W), got {batch.shape}.")
        black, white = self.value_range if batch.is_floating_point() else (0, 1 if batch.dtype == torch.bool else 255)
        unit = (batch.float() - black) / (white - black)
        finite = unit.isfinite()
        if batch.dtype != torch.uint8 and (((unit - 0.5).abs() > 0.75) & finite).sum() > 0.01 * unit.numel():
            raise ValueError(
                f"The images run from {batch[finite].min():.3g} to {batch[finite].max():.3g}, plainly outside "
                f"[{black:g}, {white:g}]. Set `value_range` to the range that they are in, or clamp them."
            )
        return torch.where(finite.flatten(1).all(1).view(-1, 1, 1, 1), unit.clamp(0, 1), math.nan)

    def _preprocess(self, images: Tensor) -> Tensor:
        resized, cropped = self._sizes(*images.shape[2:])
        mode = _RESAMPLING.get(int(self.settings.get("resample", 2)), "bicubic")
        # Pillow resizes across and then down, each time in 8 bits. DINOv2 notices the rounding.
        for size in ((images.shape[2], resized[1]), resized):
            images = nn.functional.interpolate(_in_8_bits(images), size, mode=mode, antialias=mode != "nearest-exact")
        # Negative padding crops.
        top, left = ((size - crop) // 2 for size, crop in zip(resized, cropped, strict=True))
        margins = -left, cropped[1] + left - resized[1], -top, cropped[0] + top - resized[0]
        channels = getattr(self.model.config, "num_channels", 3)
        images = nn.functional.pad(_in_8_bits(images), margins)
        images = images.mean(1, keepdim=True) if channels == 1 else images.expand(-1, 3, -1, -1)
        return (images - self.mean) / self.std

    def _sizes(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The size after resizing and the size after cropping."""
        size, crop = self.settings.get("size") or {}, self.settings.get("crop_size")
        cropped = (crop["height"], crop["width"]) if crop and self.settings.get("do_center_crop") else None
        edge, share = size.get("shortest_edge"), self.settings.get("crop_pct")
        if not self.settings.get("do_resize", True):
            resized = height, width
        elif size.get("height"):
            resized = int(size["height"] / (share or 1)), int(size["width"] / (share or 1))
        elif not edge:
            raise ValueError(f"The model's processor resizes in a way that `ImageFeatures` cannot follow: {size}.")
        elif share and edge >= 384:  # ConvNeXt's processor, which ResNets use too, warps large images
            resized = edge, edge
        else:
            short, cropped = (int(edge / share), cropped or (edge, edge)) if share else (edge, cropped)
            long = int(short * max(height, width) / min(height, width))
            resized = (short, long) if height <= width else (long, short)
        return resized, cropped or resized

    def _embed(self, pixels: Tensor) -> Tensor:
        # Models of both images and text, such as CLIP, have a method for the image half.
        output = getattr(self.model, "get_image_features", self.model)(pixel_values=pixels.to(self.model.dtype))
        features: Tensor | None = getattr(output, "pooler_output", None) if self.has_pooler else None
        if features is None:
            hidden: Tensor = output.last_hidden_state
            features = hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))
        return features.flatten(1).float()


def _in_8_bits(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round() / 255
