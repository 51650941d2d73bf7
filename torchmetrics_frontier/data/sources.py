"""Whole sets of samples, wherever they are, as batches for the door in `inputs.py`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice, tee
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, default_collate
from tqdm.auto import tqdm

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.arrays import is_table
from torchmetrics_frontier.data.batches import count_samples, digest, finder_for, take
from torchmetrics_frontier.data.description import Description
from torchmetrics_frontier.data.features import Features, holds_features
from torchmetrics_frontier.data.files import texts
from torchmetrics_frontier.data.files.arrays import ArrayFile
from torchmetrics_frontier.data.files.images import ImageFolder
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.rows import Rows


class Share(NamedTuple):
    """A rank's part, of `size` nearly equal ones."""

    rank: int = 0
    size: int = 1

    def of(self, total: int) -> range:
        return range(total * self.rank // self.size, total * (self.rank + 1) // self.size)


WHOLE = Share()
#: A loader that shuffles must do so alike on all ranks, and unlike the callback's draws of latents.
_SHUFFLING_SEED = 2**40


class Source(ABC):
    """`kind` is what a file is known to hold, and `features` are set if the samples have been extracted already."""

    kind: Literal["images", "text", "rows"] = "rows"
    features: Features | None = None
    #: Whether it gives Pillow images.
    holds_pictures = False

    def __init__(self, name: str, total: int | None) -> None:
        self.name, self.total = name, total

    @abstractmethod
    def _batches(self, size: int, share: Share) -> Iterator[Any]: ...

    def batches(self, size: int, share: Share = WHOLE) -> Iterator[Any]:
        """With a progress bar, which is never drawn into a file."""
        total, is_hidden = None if self.total is None else len(share.of(self.total)), share.rank > 0 or None
        with tqdm(
            desc=f"Reading {self.name}", total=total, unit="sample", delay=2, leave=False, disable=is_hidden
        ) as bar:
            for batch in self._batches(arguments.integer("batch_size", size, 1, 2**31), share):
                yield batch
                bar.update(count_samples(batch))

    def share_in(self, world: World) -> Share:
        """This rank's share, which is all of it if each rank has brought its own. Every rank must call it."""
        if world.size == 1:
            return WHOLE
        with seeded(CPU, _SHUFFLING_SEED):
            identities = world.gather(lambda: (self.total, digest(self._first_batch())))
        return Share(world.rank, world.size) if len(set(identities)) == 1 else WHOLE

    def _first_batch(self) -> Any:
        return next(self._batches(4, WHOLE), [])

    def with_originals(self, size: int, share: Share) -> Iterator[tuple[Any, Any]]:
        """Each batch of samples, and the loader's batch that it is a field of, if there is one."""
        return ((batch, None) for batch in self.batches(size, share))

    def extract_share(self, feature: Feature | None, size: int, share: Share) -> Rows:
        """The rows of a share, which follow those of the lower ranks. The global random state is left alone."""
        with seeded(CPU, _SHUFFLING_SEED):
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
        for batch in self.batches(size, share):
            added = (extract(batch, feature, self.name) for feature in features)
            parts = [rows.extended(more, self.name, device) for rows, more in zip(parts, added, strict=True)]
        return parts


def open_source(source: Any, name: str, field: str | None = None) -> Source:
    """Looks only as far as it must to refuse what cannot be read."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source).expanduser(), name, field)
    if isinstance(source, Dataset) or (
        field is not None and isinstance(source, list) and source and isinstance(source[0], Mapping)
    ):
        return _Items(source, name, field)
    if field is not None and (isinstance(source, Mapping) or is_table(source)):
        source = source[field] if isinstance(source, Mapping) else list(source[field])
    if isinstance(source, Iterable) and not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        return _Batches(source, name, field)
    return _InMemory(source, name)


def as_rows(source: Any, name: str, feature: Feature | None, batch_size: int) -> Rows:
    return open_source(source, name).extract([feature], batch_size)[0]


def _open_path(path: Path, name: str, field: str | None) -> Source:
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {os.fspath(path)!r}.")
    if path.is_dir():
        return _Files(ImageFolder(path), name)
    if suffix == ".npz" and holds_features(path):
        return _InMemory(Features.load(path), name)
    if suffix in (".npy", ".npz"):
        return _Files(ArrayFile(path, field), name)
    if suffix not in (".txt", ".jsonl"):
        raise ValueError(f"{path} is neither a folder of images nor a .npy, .npz, .txt or .jsonl file.")
    opened = _InMemory(texts.read_lines(path) if suffix == ".txt" else texts.read_records(path, field), name)
    if not opened.total:
        raise ValueError(f"{path} holds no texts.")
    opened.kind = "text"
    return opened


class _InMemory(Source):
    def __init__(self, samples: Any, name: str) -> None:
        is_sized = hasattr(samples, "__len__") and getattr(samples, "ndim", 1) > 0
        super().__init__(name, count_samples(samples) if is_sized else None)
        self.samples, self.features = samples, samples if isinstance(samples, Features) else None

    def _batches(self, size: int, share: Share) -> Iterator[Any]:
        part = share.of(count_samples(self.samples))
        return (take(self.samples, slice(start, min(start + size, part.stop))) for start in part[::size])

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
        if isinstance(reader, ImageFolder) or reader.holds_images:
            self.kind = "images"
        elif reader.dtype.kind == "U":
            self.kind = "text"

    def _batches(self, size: int, share: Share) -> Iterator[Any]:
        return self.reader.batches(share.of(len(self.reader)), size)


class _Items(Source):
    """A `Dataset`. Of an item such as (image, label), the first field is the sample."""

    def __init__(self, dataset: Any, name: str, field: str | None) -> None:
        super().__init__(name, None if isinstance(dataset, IterableDataset) else len(dataset))
        self.dataset, self.field = dataset, field

    def _batches(self, size: int, share: Share) -> Iterator[Any]:
        if self.total is None:
            items = islice(self.dataset, share.rank, None, share.size)
        else:
            items = (self.dataset[index] for index in share.of(self.total))  # type: ignore[assignment]
        while batch := [self._sample(item) for item in islice(items, size)]:
            is_stackable = isinstance(batch[0], Tensor | np.ndarray) and len({item.shape for item in batch}) == 1
            yield default_collate(batch) if is_stackable or isinstance(batch[0], Mapping) else batch

    def _sample(self, item: Any) -> Any:
        if isinstance(item, Mapping) and self.field is not None:
            return item[self.field]
        has_fields = isinstance(item, tuple) or (
            isinstance(item, list) and any(hasattr(part, "shape") for part in item[:1])
        )
        return item[0] if has_fields else item


class _Batches(Source):
    """A `DataLoader` or other iterable of batches. Ranks take them in turns."""

    def __init__(self, loader: Iterable[Any], name: str, field: str | None) -> None:
        super().__init__(name, None)
        self.loader, self.field = loader, field

    def _batches(self, size: int, share: Share) -> Iterator[Any]:
        return (samples for samples, _ in self._in_turns(share))

    def with_originals(self, size: int, share: Share) -> Iterator[tuple[Any, Any]]:
        for samples, batch in self._in_turns(share):
            has_more = isinstance(batch, Mapping) or (samples is not batch and len(batch) > 1)
            yield samples, batch if has_more else None

    def _first_batch(self) -> Any:
        if isinstance(self.loader, Iterator):  # it can be read only once
            self.loader, ahead = tee(self.loader)
            return list(islice(ahead, 1))
        return list(islice(self.loader, 1))

    def _in_turns(self, share: Share) -> Iterator[tuple[Any, Any]]:
        with seeded(CPU, _SHUFFLING_SEED) if share.size > 1 else nullcontext():
            finder = None
            for batch in islice(self.loader, share.rank, None, share.size):
                finder = finder or finder_for(batch, self.loader)
                is_named = isinstance(batch, Mapping) and self.field is not None
                yield batch[self.field] if is_named else finder(batch), batch


def _stacked_if_samples(samples: Any) -> Any:
    """A list of vectors or of images. Other tensors may as well be batches, and the door refuses them."""
    if not (isinstance(samples, list) and samples and all(isinstance(item, Tensor) for item in samples)):
        return samples
    is_sample = samples[0].ndim <= 1 or (samples[0].ndim == 3 and len(samples[0]) in (1, 3))
    return torch.stack(samples) if is_sample and len({item.shape for item in samples}) == 1 else samples
