"""Opens samples in memory, in files or behind a loader as a source."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.data.arrays import column_names, is_table
from torchmetrics_frontier.data.batches import count_samples, take
from torchmetrics_frontier.data.extracted import Extracted, Listing, as_condition, holds_features
from torchmetrics_frontier.data.fields import (
    Field,
    item_has_fields,
    pick,
)
from torchmetrics_frontier.data.files import tables, texts
from torchmetrics_frontier.data.files.arrays import ArrayFile
from torchmetrics_frontier.data.files.images import ImageFolder, listed_image
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.layout import TABLES, Description, are_names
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
    if are_names(column_names(source)):
        return _Table(source, name)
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
    if path.name.lower().endswith(tables.SUFFIXES):
        return _table_or_column(tables.read_table(path, as_written=bool(fields)), name, fields)
    if suffix not in (".txt", ".jsonl"):
        raise ValueError(f"{path} is neither a folder of images nor a .npy, .npz, .txt, .jsonl, .csv or .parquet file.")
    opened = _InMemory(texts.read_lines(path) if suffix == ".txt" else texts.read_records(path, fields), name)
    if not opened.total:
        raise ValueError(f"{path} holds no texts.")
    opened.kind = "text"
    return opened


def _table_or_column(table: Any, name: str, fields: Sequence[str]) -> Source:
    """A field is a column of texts."""
    if not fields:
        return _Table(table, name)
    column = pick(table, next((field for field in fields if field in table), fields[0]))
    opened = _InMemory(column.astype("string").fillna("").tolist(), name)
    opened.kind = "text"
    return opened


class Unreadable(Source):
    """Stands in for a source that could not be opened, and raises its error once it is read."""

    def __init__(self, name: str, error: ValueError) -> None:
        super().__init__(name, None)
        self.error = error

    @classmethod
    def unless(cls, opening: Callable[[], Source], name: str) -> Source:
        """A path that does not exist is a typing error, and still raises at once."""
        try:
            return opening()
        except ValueError as error:
            return cls(name, error)

    def _read(self, size: int, share: Share) -> Iterator[Batch]:
        raise self.error


class _InMemory(Source):
    def __init__(self, samples: Any, name: str) -> None:
        is_sized = hasattr(samples, "__len__") and getattr(samples, "ndim", 1) > 0
        super().__init__(name, count_samples(samples) if is_sized else None)
        self.samples, self.features = samples, samples if isinstance(samples, Extracted) else None
        self.condition = None if self.features is None else self.features.condition

    def whole(self) -> Any:
        return self.samples

    def sample_at(self, position: int) -> tuple[str, Any]:
        return listed_image(listing, position) if (listing := self.listing()) else super().sample_at(position)

    def _sample_at(self, position: int) -> Any:
        is_indexed = isinstance(self.samples, Sequence) or (hasattr(self.samples, "ndim") and self.samples.ndim > 2)
        return self.samples[position] if is_indexed else None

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


class _Table(_InMemory):
    kind = "table"

    def _sample_at(self, position: int) -> Any:
        return self.samples[position : position + 1]

    def extract(
        self, features: Sequence[Feature | None], size: int, device: torch.device | None = None, share: Share = WHOLE
    ) -> list[Rows]:
        """An encoding gets all at once, since only a whole column shows how its numbers and dates are spelled."""
        if not all(Description.of(feature).kind == TABLES for feature in features):
            return super().extract(features, size, device, share)
        try:
            return super().extract(features, max(size, self.total or 0), device, share)
        except ValueError as error:
            raise ValueError(f"`{self.name}` does not fit the real table. {error}") from None


class _Files(Source):
    def __init__(self, reader: ImageFolder | ArrayFile, name: str) -> None:
        super().__init__(name, len(reader))
        self.reader, self.holds_pictures = reader, isinstance(reader, ImageFolder) or reader.holds_pictures
        self.kind = "images" if isinstance(reader, ImageFolder) else reader.kind

    def _read(self, size: int, share: Share) -> Iterator[Batch]:
        return map(Batch, self.reader.batches(share.of(len(self.reader)), size))

    def use_classes(self) -> None:
        if isinstance(self.reader, ImageFolder):
            self.condition = as_condition(self.reader.classes(), len(self.reader))
        super().use_classes()

    def listing(self) -> Listing | None:
        return self.reader.listing() if isinstance(self.reader, ImageFolder) else None

    def sample_at(self, position: int) -> tuple[str, Any]:
        return self.reader.sample_at(position) if isinstance(self.reader, ImageFolder) else super().sample_at(position)

    def _sample_at(self, position: int) -> Any:
        return None if self.kind == "rows" else next(self.reader.batches(range(position, position + 1), 1))[0]


def _stacked_if_samples(samples: Any) -> Any:
    """A list of vectors or of images. Other tensors may as well be batches, and the door refuses them."""
    if not (isinstance(samples, list) and samples and all(isinstance(item, Tensor) for item in samples)):
        return samples
    is_sample = samples[0].ndim <= 1 or (samples[0].ndim == 3 and len(samples[0]) in (1, 3))
    return torch.stack(samples) if is_sample and len({item.shape for item in samples}) == 1 else samples
