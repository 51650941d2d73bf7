"""Reads images in the forms and ranges that users have them in."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.arrays import as_batch
from torchmetrics_frontier.data.layout import PIXELS
from torchmetrics_frontier.data.pictures import STRAY_DISTANCE, STRAY_SHARE, Range, as_unit, is_pil, name_of, stacked

#: A last axis this short holds channels, and is no image's width.
_MOST_CHANNELS = 4


class PixelReader:
    """Gives bytes or floats in [0, 1], in shape (n, channels, H, W). An image that is not finite becomes all NaN."""

    def __init__(self, value_range: Range | None) -> None:
        if value_range is not None and not (
            len(value_range) == 2 and -math.inf < value_range[0] < value_range[1] < math.inf
        ):
            raise ValueError(f"`value_range` must be (black, white) with black < white, got {value_range!r}.")
        self.value_range = value_range
        self._grey_sizes: set[tuple[int, ...]] = set()

    def batch(self, images: Any, device: torch.device) -> Tensor:
        if is_pil(images):
            raise ValueError("`images` must be a batch, got one image. Put it in a list.")
        batch = as_batch(images, "`images`")
        if batch.ndim == 3:
            self._require_grey_batch(tuple(batch.shape))
        return self._scaled(_with_channels(batch), device)

    def listed(self, images: Sequence[Any], device: torch.device) -> Iterator[Tensor]:
        """The items of a list, in batches of one size each."""
        for are_pil, run in groupby(images, is_pil):
            if are_pil:
                for batch, _ in stacked(run, self.value_range):
                    yield batch.to(device) if batch.dtype == torch.uint8 else _nan_if_partly(batch.to(device))
            else:
                yield from (self._scaled(_with_channels(as_batch(i, "Each of `images`")[None]), device) for i in run)

    def _require_grey_batch(self, shape: tuple[int, ...]) -> None:
        # Three grey images look like one in colour, unless they end a run of batches of their size.
        if shape[2] <= _MOST_CHANNELS or (shape[0] == 3 and shape[1:] not in self._grey_sizes):
            raise ValueError(
                f"`images` must be a batch, but shape {shape} may be one colour image. Pass a batch of shape "
                "(n, 3, H, W), such as `image[None]`, or grey images in shape (n, 1, H, W)."
            )
        self._grey_sizes.add(shape[1:])

    def _scaled(self, batch: Tensor, device: torch.device) -> Tensor:
        values = batch if batch.dtype == torch.uint8 else batch.float()
        black, white = self._range_of(batch.dtype, values)
        if (batch.dtype, black, white) == (torch.uint8, 0, 255):
            return batch.to(device)
        values = values.to(device).float()
        unit = values if (black, white) == (0, 1) else (values - black).div_(white - black)
        lowest, highest = torch.stack(unit.aminmax()).tolist()
        if lowest >= 0 and highest <= 1:
            return unit
        finite = unit.isfinite()
        if (((unit - 0.5).abs() > 0.5 + STRAY_DISTANCE) & finite).sum() > STRAY_SHARE * unit.numel():
            raise ValueError(
                f"The images run from {values[finite].min():.5g} to {values[finite].max():.5g}, plainly outside "
                f"[{black:g}, {white:g}]. Set `value_range`, or in a shell `--value-range`, or clamp them."
            )
        return _nan_if_partly(unit).clamp_(0, 1)

    def _range_of(self, dtype: torch.dtype, values: Tensor) -> Range:
        """One extractor may get 8-bit photographs as one side and floats as the other, with a range for the floats."""
        if dtype == torch.bool:
            return 0, 1
        if self.value_range is None and not dtype.is_floating_point and values.max() == 1:
            raise ValueError(
                "These integer images hold only 0 and 1, which is nearly black from 0 to 255. For masks, pass "
                "`value_range=(0, 1)`, or in a shell `--value-range 0 1`. Otherwise pass (0, 255)."
            )
        if self.value_range is None or dtype.is_floating_point:
            return self.value_range or ((0, 1) if dtype.is_floating_point else (0, 255))
        black, white = self.value_range
        is_for_floats = (dtype == torch.uint8 and (black < 0 or white > 255)) or (white <= 1 and values.max() > 1)
        return (0, 255) if is_for_floats else (black, white)


class RGBPixels(PixelReader):
    """An extractor that gives images in any range the rows that a folder of ordinary ones has."""

    description = PIXELS

    def __call__(self, images: Any) -> Tensor:
        if not isinstance(images, list):
            return as_unit(self.batch(images, images.device)).expand(-1, 3, -1, -1)
        if others := [image for image in images if image.size != images[0].size]:
            raise ValueError(f"{name_of(images[0])} and {name_of(others[0])} differ in size. Use a --model for them.")
        return torch.cat([as_unit(batch).expand(-1, 3, -1, -1) for batch in self.listed(images, CPU)])


def _nan_if_partly(images: Tensor) -> Tensor:
    return torch.where(images.isfinite().flatten(1).all(1).view(-1, 1, 1, 1), images, math.nan)


def _with_channels(batch: Tensor) -> Tensor:
    if batch.ndim == 3:
        return batch[:, None]
    if batch.ndim != 4 or batch.shape[1] not in (1, 3):
        raise ValueError(
            f"Images must be a batch of shape (n, 3, H, W), (n, 1, H, W) or (n, H, W), got {tuple(batch.shape)}. "
            "If the channels come last, use `permute(0, 3, 1, 2)`."
        )
    return batch
