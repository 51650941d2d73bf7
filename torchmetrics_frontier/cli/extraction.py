"""Chooses the extractor and the device, from the options and from what the sources hold."""

import argparse
from typing import Any

import torch

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.layout import NO_EXTRACTOR, PIXELS, Description
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.extractors.images import DEFAULT_IMAGE_MODEL, ImageFeatures
from torchmetrics_frontier.extractors.pixels import RGBPixels
from torchmetrics_frontier.extractors.tables import TableFeatures, feature_for
from torchmetrics_frontier.extractors.text import DEFAULT_TEXT_MODEL, TextFeatures

_PLURALS = {"images": "images", "table": "tables", "text": "texts"}


def chosen_feature(sources: list[Source], options: argparse.Namespace) -> Feature | None:
    """The extractor of the sources that are not rows. It settles the kind of those that may be images."""
    saved = {source.name: source.features.extractor for source in sources if source.features is not None}
    # Arrays that may be images are taken for such if an option or another source says so.
    are_images = (
        options.value_range
        or options.model not in (None, "none")
        or any(source.kind == "images" for source in sources)
        or any(description.kind == "ImageFeatures" or description == PIXELS for description in saved.values())
    )
    unsure = [source for source in sources if source.kind == "maybe images"]
    for source in unsure:
        source.kind = "images" if are_images else "rows"
    kinds = {source.kind for source in sources} - {"rows"}
    if len(kinds) > 1:
        raise ValueError(f"{' cannot be compared with '.join(sorted(_PLURALS[kind] for kind in kinds)).capitalize()}.")
    if "table" in kinds or options.ignore:
        if options.model not in (None, "none"):
            raise ValueError("Tables need no --model. For a column of texts, name it with --field.")
        return TableFeatures(sources[0], ignore=options.ignore) if options.ignore else feature_for(sources, None)
    feature = _extractor(kinds.pop(), next(iter(saved.values()), None), options) if kinds else None
    if feature is None and options.model not in (None, "none") and len(saved) < len(sources):
        raise ValueError("--model is for images and texts, but these arrays are rows already. Leave it out.")
    for name, description in saved.items():
        description.require_like(Description.of(feature), name, "--model")
    # Arrays are taken as they are, unless that would put them on another scale than the pictures beside them.
    has_pictures = PIXELS in saved.values() or any(source.holds_pictures for source in sources)
    as_pixels = feature is None and (options.value_range or has_pictures or (unsure and are_images))

    feature = RGBPixels(options.value_range and tuple(options.value_range)) if as_pixels else feature
    return None if feature is None else _ChannelsFirst(feature)


class _ChannelsFirst:
    """An extractor for arrays from files. Their shapes have been judged whole, so no batch of them is in doubt."""

    def __init__(self, extractor: Feature) -> None:
        self.extractor, self.description = extractor, Description.of(extractor)

    def __call__(self, samples: Any) -> Any:
        if isinstance(samples, torch.Tensor) and samples.ndim == 3:
            samples = samples[:, None]
        elif isinstance(samples, torch.Tensor) and samples.shape[1] not in (1, 3):
            samples = samples.permute(0, 3, 1, 2)
        return self.extractor(samples)


def _extractor(kind: str, saved: Description | None, options: argparse.Namespace) -> Feature | None:
    model, wanted = options.model, "ImageFeatures" if kind == "images" else "TextFeatures"
    if model is None and saved is not None:
        if saved.kind != wanted and saved != NO_EXTRACTOR and not saved.is_scale:
            raise ValueError(f"The saved features are from {saved}, which cannot be run on these {kind} from here.")
        model = saved.model or "none"
    if model == "none" and kind == "text":
        raise ValueError("Texts need a --model.")
    if model == "none":
        return None
    running = {"precision": options.precision, "compile": options.compile}
    if kind == "images":
        value_range = options.value_range and tuple(options.value_range)
        return ImageFeatures(model or DEFAULT_IMAGE_MODEL, value_range=value_range, **running).to(
            chosen_device(options)
        )
    max_length = options.max_length or dict(saved.settings if saved else ()).get("max_length")
    length = {"max_length": max_length} if max_length else {}
    return TextFeatures(model or DEFAULT_TEXT_MODEL, **length, **running).to(chosen_device(options))


def chosen_device(options: argparse.Namespace) -> torch.device:
    try:
        return torch.empty(0, device=options.device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {options.device} cannot be used: {str(error).partition(chr(10))[0]}") from error
