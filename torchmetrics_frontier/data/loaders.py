"""Data sets and loaders as sources."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import batched, islice, tee
from typing import Any

from torch.utils.data import IterableDataset

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.fields import (
    Field,
    batch_has_fields,
    collate,
    collate_fields,
    item_has_fields,
    require_batch,
    samples_in,
    untransposed,
)
from torchmetrics_frontier.data.source import SHUFFLING_SEED, Batch, Share, Source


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
        for some in map(list, batched(items, size, strict=False)):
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
