"""Image features from a pretrained vision model."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
lazy from transformers.models.auto.image_processing_auto import AutoImageProcessor

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.pictures import Range
from torchmetrics_frontier.extractors.base import Extractor, Precision
from torchmetrics_frontier.extractors.pixels import PixelReader
from torchmetrics_frontier.extractors.preprocessing import preprocessing_for, probe_image, steps_of
from torchmetrics_frontier.extractors.pretrained import ModelName, built_on_the_cpu, describe, load_model, refusal

DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"
#: Transformers without a class token, whose own classifiers take the mean of the patches.
_MEAN_POOLED = ("ijepa",)
#: Larger batches only leave the CPU's cache, and smaller ones leave an accelerator waiting for launches.
_CPU_BATCH_SIZE, _ACCELERATOR_BATCH_SIZE = 16, 256
#: Large images are resized a few at a time, since each pixel takes up to 24 bytes then.
_MOST_RESIZED_PIXELS = 2**25


class ImageFeatures(Extractor):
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
        batch_size: The most images that pass through the model at once. By default 16 on the CPU and 256 elsewhere,
            and fewer if the device runs out of memory.
        precision: "auto" is "float16" on CUDA and "float32" elsewhere. A model or an image for which float16 gives
            wrong rows is run in float32.
        compile: Whether to run the model through `torch.compile`, which pays for many images on a GPU.

    Raises:
        ValueError: If the model has no features of its own for an image alone, or the images are not a batch in range.
    """

    def __init__(
        self,
        model: ModelName = DEFAULT_IMAGE_MODEL,
        *,
        value_range: Range | None = None,
        batch_size: int | None = None,
        precision: Precision = "auto",
        compile: bool = False,
    ) -> None:
        super().__init__(batch_size, precision, compile)
        self._reader = PixelReader(value_range)
        require_extra("models", "PIL", "transformers")
        with built_on_the_cpu(self):
            self.model, absent = load_model(model)
            # Checkpoints of classifiers come without the pooler, which would then be random.
            self._has_pooler = not any("pooler" in name for name in absent)
            self._has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())
            if self.model.config.model_type == "vit_mae":
                self.model.config.mask_ratio = 0.0
            processor = AutoImageProcessor.from_pretrained(model)
            self._preprocess = preprocessing_for(processor, getattr(self.model.config, "num_channels", 3))
            self._require_features(model)
            # `value_range` says how images are encoded, and not what their features are.
            self._description = describe("ImageFeatures", model, self.model, absent, processor=steps_of(processor))

    @property
    def value_range(self) -> Range | None:
        return self._reader.value_range

    def _extract(self, samples: Any) -> Tensor:
        device = self.model.device
        size = self.batch_size or (_CPU_BATCH_SIZE if device == CPU else _ACCELERATOR_BATCH_SIZE)
        if isinstance(samples, list | tuple):
            batches = (self._reader.listed(samples[i : i + size], device) for i in range(0, len(samples), size))
        else:
            batches = (iter([part]) for part in self._reader.batch(samples, device).split(size))
        return torch.cat([self._rows(pieces) for pieces in batches])

    def _rows(self, pieces: Iterable[Tensor]) -> Tensor:
        """Of one batch, which comes in pieces of one size each."""
        pixels, is_broken = [], []
        for piece in pieces:
            for images in piece.split(max(1, _MOST_RESIZED_PIXELS // piece.shape[2:].numel())):
                is_broken.append(images[:, 0, 0, :1].isnan())
                levels = images if images.dtype == torch.uint8 else (255 * images).nan_to_num_().round_().byte()
                pixels.append(self._preprocess(levels))
        # Some processors keep the images' proportions, so their pixels differ in shape.
        rows = [self._run(torch.cat(list(run))) for _, run in groupby(pixels, lambda part: part.shape[1:])]
        return torch.cat(rows).masked_fill(torch.cat(is_broken), torch.nan)

    def _probe(self) -> Tensor:
        patches = probe_image(64, 64)
        return self._preprocess(torch.cat([patches, patches.sort(-1).values // 2])).to(self.model.device)

    def _embed(self, inputs: Tensor) -> Tensor:
        named = {"pixel_values": inputs.to(self.model.dtype)}
        if self.model.config.model_type == "vit_mae":  # it shuffles the patches by this noise, even if it masks none
            order = torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=inputs.device)
            named["noise"] = order.expand(len(inputs), -1)
        # Models of both images and text, such as CLIP, have a method for the image half.
        output = getattr(self.model, "get_image_features", self.model)(**named)
        return (output if isinstance(output, Tensor) else self._pooled(output)).flatten(1).float()

    def _pooled(self, output: Any) -> Tensor:
        pooled: Tensor | None = getattr(output, "pooler_output", None) if self._has_pooler else None
        pooled = getattr(output, "cls_token_value", None) if pooled is None else pooled
        if pooled is not None:
            return pooled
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
