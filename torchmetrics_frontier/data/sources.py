"""Whole sets of samples, wherever they are. They are read in batches, and ranks can share them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice, tee
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset
from tqdm.auto import tqdm

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.arrays import column_names, is_table
from torchmetrics_frontier.data.batches import count_samples, cut, digest, take
from torchmetrics_frontier.data.extracted import Extracted, Listing, as_condition, holds_features
from torchmetrics_frontier.data.fields import (
    Field,
    batch_has_fields,
    collate,
    collate_fields,
    item_has_fields,
    pick,
    require_batch,
    samples_in,
    untransposed,
)
from torchmetrics_frontier.data.files import tables, texts
from torchmetrics_frontier.data.files.arrays import ArrayFile
from torchmetrics_frontier.data.files.images import ImageFolder, listed_image
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.layout import TABLES, Description, are_names
from torchmetrics_frontier.data.pictures import name_of
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.tables import row_as_text


class Share(NamedTuple):
    """A rank's part, of `size` nearly equal ones."""

    rank: int = 0
    size: int = 1

    def of(self, total: int) -> range:
        return range(total * self.rank // self.size, total * (self.rank + 1) // self.size)


WHOLE = Share()


#: A loader that shuffles must do so alike on all ranks, and unlike the callback's draws of latents.
SHUFFLING_SEED = 2**40


class Batch(NamedTuple):
    """Some samples, and all `fields` of the loader's batch that they are from, if it has more."""

    samples: Any
    fields: Any = None


class Source(ABC):
    """`kind` is what a file is known to hold, and `features` are set if the samples have been extracted already."""

    kind: Literal["images", "maybe images", "text", "table", "rows"] = "rows"
    features: Extracted | None = None
    #: The conditions that come with it.
    condition: Extracted | None = None
    #: Whether it gives Pillow images.
    holds_pictures = False

    def __init__(self, name: str, total: int | None) -> None:
        self.name, self.total = name, total

    @abstractmethod
    def _read(self, size: int, share: Share) -> Iterator[Batch]: ...

    def with_field(self, field: Field) -> "Source":
        """The same source with its samples in that field, if it has fields."""
        return self

    def has_fields(self) -> bool:
        """Whether a field, and so a function of the batch, applies to it."""
        return False

    def whole(self) -> Any:
        """All samples, if they are in memory."""
        return None

    @property
    def is_table(self) -> bool:
        return is_table(self.whole())

    @property
    def is_text(self) -> bool:
        samples = self.whole()
        is_listed = isinstance(samples, list | tuple) or getattr(samples, "ndim", 0) == 1
        return is_listed and all(isinstance(sample, str) for sample in samples)

    def use_classes(self) -> None:
        """Take the subfolders as labels."""
        if self.condition is None:
            raise ValueError(f"`{self.name}` has no classes: it is neither a folder nor features that hold some.")

    def listing(self) -> Listing | None:
        return None if self.features is None else self.features.listing

    def sample_at(self, position: int) -> tuple[str, Any]:
        """A name for it, and the sample unless that is out of reach."""
        return f"{self.name}[{position}]", self._sample_at(position)

    def _sample_at(self, position: int) -> Any:
        return None

    def batches(self, size: int, share: Share = WHOLE) -> Iterator[Batch]:
        """With a progress bar, which is never drawn into a file. A loader's batches keep their own size."""
        total, is_hidden = None if self.total is None else len(share.of(self.total)), share.rank > 0 or None
        with tqdm(
            desc=f"Reading {self.name}", total=total, unit="sample", delay=2, leave=False, disable=is_hidden
        ) as bar:
            for batch in self._read(arguments.integer("batch_size", size, 1, 2**31), share):
                yield batch
                bar.update(count_samples(batch.samples))

    def share_in(self, world: World) -> Share:
        """This rank's share, which is all of it if each rank has brought its own. Every rank must call it."""
        if world.size == 1:
            return WHOLE
        with seeded(CPU, SHUFFLING_SEED):
            identities = world.gather(lambda: (self.total, digest(self._first_batch())))
        return Share(world.rank, world.size) if len(set(identities)) == 1 else WHOLE

    def _first_batch(self) -> Any:
        return next(self._read(4, WHOLE), Batch([])).samples

    def extract_share(self, feature: Feature | None, size: int, share: Share) -> Rows:
        """The rows of a share, which follow those of the lower ranks. The global random state is left alone."""
        with seeded(CPU, SHUFFLING_SEED):
            (rows,) = self.extract([feature], size, share=WHOLE if self.total is None else share)
        if self.total is not None or share == WHOLE:
            return rows
        part = share.of(len(rows))
        return Rows([rows.as_tensor()[part.start : part.stop].clone()], rows.layout)

    def require_extractors(self, features: Iterable[Feature | None]) -> None:
        """Raise if these are features, and other built-in extractors would make the rows to compare them with."""
        if self.features is not None:
            for feature in features:
                self.features.extractor.require_like(Description.of(feature), f"`{self.name}`", "`feature`")

    def extract(
        self, features: Sequence[Feature | None], size: int, device: torch.device | None = None, share: Share = WHOLE
    ) -> list[Rows]:
        """The rows of each extractor, from one pass over the samples."""
        for feature in features:
            arguments.optional_callable("feature", feature)
        parts = [Rows() for _ in features]
        for samples in (part for batch in self.batches(size, share) for part in cut(batch.samples, size)):
            added = (extract(samples, feature, self.name) for feature in features)
            first = name_of(samples[0]) if self.holds_pictures else "another"
            parts = [rows.extended(more, self.name, device, first) for rows, more in zip(parts, added, strict=True)]
        return parts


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
        return _table_or_column(tables.read_table(path), name, fields)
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
        return row_as_text(self.samples, position)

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


class Items(Source):
    """A `Dataset`, or a list of records."""

    def __init__(self, dataset: Any, name: str, field: Field | None) -> None:
        super().__init__(name, None if isinstance(dataset, IterableDataset) else len(dataset))
        self.dataset, self.field = dataset, field

    def with_field(self, field: Field) -> Source:
        return Items(self.dataset, self.name, field)

    def has_fields(self) -> bool:
        return any(item_has_fields(item, self.field) for item in islice(self.dataset, 1))

    def _sample_at(self, position: int) -> Any:
        if self.total is None:
            return None
        with seeded(CPU, 0):  # a data set may draw its augmentations
            item = self.dataset[position]
        return samples_in(item, self.field) if item_has_fields(item, self.field) else item

    def _read(self, size: int, share: Share) -> Iterator[Batch]:
        if self.total is None:
            items = islice(self.dataset, share.rank, None, share.size)
        else:
            items = (self.dataset[index] for index in share.of(self.total))  # type: ignore[assignment]
        while some := list(islice(items, size)):
            if item_has_fields(some[0], self.field):
                yield _among(collate_fields(some), self.field)
            else:
                yield Batch(collate(some))


class Batches(Source):
    """A `DataLoader` or other iterable of batches. Ranks take them in turns."""

    def __init__(self, loader: Iterable[Any], name: str, field: Field | None) -> None:
        super().__init__(name, None)
        self.loader, self.field = loader, field

    def with_field(self, field: Field) -> Source:
        return Batches(self.loader, self.name, field)

    def has_fields(self) -> bool:
        return any(batch_has_fields(batch, self.loader, self.field) for batch in self._first_batch())

    def _read(self, size: int, share: Share) -> Iterator[Batch]:
        with seeded(CPU, SHUFFLING_SEED) if share.size > 1 else nullcontext():
            for index, batch in enumerate(islice(self.loader, share.rank, None, share.size)):
                if index == 0:
                    has_fields = batch_has_fields(batch, self.loader, self.field)
                found = _among(batch, self.field) if has_fields else Batch(batch)
                if index == 0:
                    require_batch(found.samples, self.loader)
                yield found._replace(samples=untransposed(found.samples, batch, self.loader))

    def _first_batch(self) -> Any:
        if isinstance(self.loader, Iterator):  # it can be read only once
            self.loader, ahead = tee(self.loader)
            return list(islice(ahead, 1))
        return list(islice(self.loader, 1))


def _among(fields: Any, named: Field | None) -> Batch:
    return Batch(samples_in(fields, named), fields if isinstance(fields, Mapping) or len(fields) > 1 else None)
