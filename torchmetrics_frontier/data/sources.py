"""Opens whole sets of samples, wherever they are, for the door in `inputs.py`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.data.arrays import is_table
from torchmetrics_frontier.data.batches import count_samples, take
from torchmetrics_frontier.data.extracted import Extracted, holds_features
from torchmetrics_frontier.data.fields import Field, item_has_fields, pick
from torchmetrics_frontier.data.files import texts
from torchmetrics_frontier.data.files.arrays import ArrayFile
from torchmetrics_frontier.data.files.images import ImageFolder
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.loaders import Batches, Items
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.source import WHOLE, Batch, Share, Source


def open_source(source: Any, name: str, field: Field | None = None) -> Source:
    """Looks only as far as it must to refuse what cannot be read."""
    if isinstance(source, Source):
        return source
    key = field if isinstance(field, str) else None
    if isinstance(source, str | os.PathLike):
        return open_path(source, name, [] if key is None else [key])
    if isinstance(source, Dataset) or (field is not None and _holds_records(source, field)):
        return Items(source, name, field)
    if key is not None and (isinstance(source, Mapping) or is_table(source)):
        source = pick(source, key) if isinstance(source, Mapping) else list(pick(source, key))
    if isinstance(source, Iterable) and not _is_indexed(source):
        return Batches(source, name, field)
    return _InMemory(source, name)


def _is_indexed(source: Any) -> bool:
    return hasattr(source, "__getitem__") and hasattr(source, "__len__")


def _holds_records(source: Any, field: Field) -> bool:
    if isinstance(source, Extracted | Mapping) or is_table(source) or hasattr(source, "ndim"):
        return False
    return _is_indexed(source) and len(source) > 0 and item_has_fields(source[0], field)


def as_rows(source: Any, name: str, feature: Feature | None, batch_size: int) -> Rows:
    return open_source(source, name).extract([feature], batch_size)[0]


def open_path(location: str | os.PathLike[str], name: str, fields: Sequence[str]) -> Source:
    """A file is read by the first of the `fields` that it has."""
    path = Path(location).expanduser()
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {os.fspath(path)!r}.")
    if path.is_dir():
        return _Files(ImageFolder(path), name)
    if suffix == ".npz" and holds_features(path):
        return _InMemory(Extracted.load(path), name)
    if suffix in (".npy", ".npz"):
        return _Files(ArrayFile(path, fields), name)
    if suffix not in (".txt", ".jsonl"):
        raise ValueError(f"{path} is neither a folder of images nor a .npy, .npz, .txt or .jsonl file.")
    opened = _InMemory(texts.read_lines(path) if suffix == ".txt" else texts.read_records(path, fields), name)
    if not opened.total:
        raise ValueError(f"{path} holds no texts.")
    opened.kind = "text"
    return opened


class _InMemory(Source):
    def __init__(self, samples: Any, name: str) -> None:
        is_sized = hasattr(samples, "__len__") and getattr(samples, "ndim", 1) > 0
        super().__init__(name, count_samples(samples) if is_sized else None)
        self.samples, self.features = samples, samples if isinstance(samples, Extracted) else None

    def _read(self, size: int, share: Share) -> Iterator[Batch]:
        part = share.of(count_samples(self.samples))
        return (Batch(take(self.samples, slice(start, min(start + size, part.stop)))) for start in part[::size])

    def _first_batch(self) -> Any:
        return super()._first_batch() if self.features is None else self.features.rows[:4]

    def extract(
        self, features: Sequence[Feature | None], size: int, device: torch.device | None = None, share: Share = WHOLE
    ) -> list[Rows]:
        """Samples that are their own rows are not copied."""
        if self.features is None and any(feature is not None for feature in features):
            return super().extract(features, size, device, share)
        arguments.integer("batch_size", size, 1, 2**31)
        part = None if share == WHOLE else share.of(count_samples(self.samples))
        samples = self.samples if part is None else take(self.samples, slice(part.start, part.stop))
        rows = extract(_stacked_if_samples(samples), None, self.name)
        return [rows if device is None else rows.to(device)] * len(features)


class _Files(Source):
    def __init__(self, reader: ImageFolder | ArrayFile, name: str) -> None:
        super().__init__(name, len(reader))
        self.reader, self.holds_pictures = reader, isinstance(reader, ImageFolder) or reader.holds_pictures
        self.kind = "images" if isinstance(reader, ImageFolder) else reader.kind

    def _read(self, size: int, share: Share) -> Iterator[Batch]:
        return map(Batch, self.reader.batches(share.of(len(self.reader)), size))


def _stacked_if_samples(samples: Any) -> Any:
    """A list of vectors or of images. Other tensors may as well be batches, and the door refuses them."""
    if not (isinstance(samples, list) and samples and all(isinstance(item, Tensor) for item in samples)):
        return samples
    is_sample = samples[0].ndim <= 1 or (samples[0].ndim == 3 and len(samples[0]) in (1, 3))
    return torch.stack(samples) if is_sample and len({item.shape for item in samples}) == 1 else samples
