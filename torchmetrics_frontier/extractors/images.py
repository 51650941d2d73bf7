"""Image features from a pretrained vision model."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.exceptions import needs_extra
from torchmetrics_frontier._runtime.isolation import plain_float32, seeded
from torchmetrics_frontier.data.layout import Description
from torchmetrics_frontier.data.pictures import Range
from torchmetrics_frontier.extractors.pixels import PixelReader
from torchmetrics_frontier.extractors.preprocessing import preprocessing_for, probe_image, steps_of
from torchmetrics_frontier.extractors.pretrained import ModelName, describe, load_model, refusal, with_precision

DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"
#: Transformers without a class token, whose own classifiers take the mean of the patches.
_MEAN_POOLED = ("ijepa",)


class ImageFeatures(nn.Module):
    """Maps images to a vision model's own pooled features, of shape (n, d).

    It takes (n, 3, H, W), (n, 1, H, W) or (n, H, W), or a list of Pillow images or of such tensors without the first
    dimension, in any sizes. The model gets the pixels that its own processor makes. An image that is not finite gives
    a row of NaN.

    Args:
        model: The name or folder of a vision model that transformers can load.
        value_range: Black and white. By default floats run from 0 to 1, and integers from 0 to 255. Values a little
            outside are clipped, and a batch with over 1% of its values more than a quarter of the range outside is
            refused. Images of 8 or 16 bits keep their own range if this one is plainly meant for floats, and
            8-bit files always do.
        batch_size: The most images that pass through the model at once.

    Raises:
        ValueError: If the model has no features of its own for an image alone, or the images are not a batch in range.
    """

    def __init__(
        self, model: ModelName = DEFAULT_IMAGE_MODEL, *, value_range: Range | None = None, batch_size: int = 64
    ) -> None:
        super().__init__()
        self._reader = PixelReader(value_range)
        self.batch_size = arguments.integer("batch_size", batch_size, 1, 2**31)
        with needs_extra("models"):
            import PIL  # noqa: F401  (the processors need it)
            from transformers.models.auto.image_processing_auto import AutoImageProcessor
        self.model, absent = load_model(model)
        # Checkpoints of classifiers come without the pooler, which would then be random.
        self._has_pooler = not any("pooler" in name for name in absent)
        self._has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())
        if self.model.config.model_type == "vit_mae":
            self.model.config.mask_ratio = 0.0
        with plain_float32():
            processor = AutoImageProcessor.from_pretrained(model)
            self._preprocess = preprocessing_for(processor, getattr(self.model.config, "num_channels", 3))
            self._require_features(model)
        # `value_range` says how images are encoded, and not what their features are.
        self._description = describe("ImageFeatures", model, self.model, absent, processor=steps_of(processor))

    @property
    def description(self) -> Description:
        return with_precision(self._description, self.model)

    @property
    def value_range(self) -> Range | None:
        return self._reader.value_range

    def forward(self, images: Any) -> Tensor:
        device, size = self.model.device, self.batch_size
        if isinstance(images, list | tuple):
            parts = (
                [self._reader.image(image, device) for image in images[i : i + size]]
                for i in range(0, len(images), size)
            )
        else:
            parts = ([part] for part in self._reader.batch(images, device).split(size))
        return torch.cat([rows for part in parts for rows in self._rows(part)])

    def _rows(self, pieces: list[Tensor]) -> list[Tensor]:
        # Some processors keep the images' proportions, so their pixels differ in shape.
        runs = groupby(map(self._preprocess, pieces), lambda pixels: pixels.shape[1:])
        return [self._embed(torch.cat(list(run))) for _, run in runs]

    def _embed(self, pixels: Tensor) -> Tensor:
        inputs = {"pixel_values": pixels.to(self.model.dtype)}
        if self.model.config.model_type == "vit_mae":  # it shuffles the patches by this noise, even if it masks none
            order = torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=pixels.device)
            inputs["noise"] = order.expand(len(pixels), -1)
        # Models of both images and text, such as CLIP, have a method for the image half.
        output = getattr(self.model, "get_image_features", self.model)(**inputs)
        return (output if isinstance(output, Tensor) else self._pooled(output)).flatten(1).float()

    def _pooled(self, output: Any) -> Tensor:
        pooled: Tensor | None = getattr(output, "pooler_output", None) if self._has_pooler else None
        if pooled is not None:
            return pooled
        if getattr(output, "cls_token_value", None) is not None:
            return torch.as_tensor(output.cls_token_value)
        hidden: Tensor = output.last_hidden_state
        if hidden.ndim == 4 and hidden.shape[2] == hidden.shape[3]:
            return hidden.mean((2, 3))
        if hidden.ndim == 3 and self._has_class_token:
            return hidden[:, 0]
        if self.model.config.model_type in _MEAN_POOLED:
            return hidden.mean(1)
        raise ValueError("it has neither a pooled output nor a class token")

    def _require_features(self, name: ModelName) -> None:
        kind = type(self.model).__name__
        with seeded(CPU, 0):
            try:
                first, second = (self._embed(self._preprocess(probe_image(64, 64))) for _ in range(2))
            except Exception as error:
                raise refusal(name, f"{kind} gives no features for an image ({error})") from error
        if not torch.allclose(first, second, atol=1e-4):
            raise refusal(name, f"{kind} gives random features")
