"""What every whole set of samples offers, wherever it is. It is read in batches, and ranks can share it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from tqdm.auto import tqdm

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.arrays import is_table
from torchmetrics_frontier.data.batches import count_samples, cut, digest
from torchmetrics_frontier.data.extracted import Extracted, Listing
from torchmetrics_frontier.data.fields import (
    Field,
)
from torchmetrics_frontier.data.inputs import Feature, extract
from torchmetrics_frontier.data.layout import Description
from torchmetrics_frontier.data.pictures import name_of
from torchmetrics_frontier.data.rows import Rows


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

    def with_field(self, field: Field) -> Source:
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
