"""Extracted rows, and their saved form.

Format 2 is a NumPy archive without pickles. It has `frontier_features_version`, `rows`, `about`, a JSON object with
the `extractor` and the names of any `columns`. With ids it has `group`. With conditions it has `condition`, which
`about` describes under that key, with any `names` of its labels. For a folder it has `files`, the bytes of a JSON pair
of the folder and a list of names and sizes. Format 1 has none of these three.
"""

import copy
import json
import os
import uuid
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.arrays import as_batch, column_names, is_table
from torchmetrics_frontier.data.groups import as_ids, with_groups
from torchmetrics_frontier.data.layout import NO_EXTRACTOR, Description, Layout
from torchmetrics_frontier.data.rows import Rows, stored_dtype

FORMAT_VERSION = 2
VERSION_KEY = "frontier_features_version"


class Listing(NamedTuple):
    """The files that some rows are from: their folder as it was given, and each one's name in it and size."""

    folder: str
    files: list[tuple[str, int]]


class Extracted:
    """Rows that skip the extractor. Sources can hold these, so `Features` adds the way to make them of a source."""

    def __init__(self, rows: Any, *, condition: Any = None, group: Any = None) -> None:
        self._rows = as_batch(rows, "`rows`")
        self._layout = Layout.of(self._rows, column_names(rows))
        ids = with_groups(Rows([self._rows], self._layout), group, "group").groups
        self._ids = ids.first if ids else None
        self._condition = as_condition(condition, len(self))
        self.listing: Listing | None = None
        #: If the rows are labels that were given as strings, those.
        self.label_names: dict[int, str] = {}

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        features = cls(
            rows.first if len(rows.batches) == 1 else rows.as_tensor(), group=rows.groups and rows.groups.as_tensor()
        )
        features._layout = rows.layout
        return features

    def with_condition(self, condition: Any) -> Self:
        """The same rows with a label or a vector for each, or with `None` without any."""
        features = copy.copy(self)
        features._condition = as_condition(condition, len(self))
        return features

    @property
    def condition(self) -> Extracted | None:
        """Each sample's label or vector, as the `rows` of this."""
        return self._condition

    @property
    def rows(self) -> Tensor:
        """One for each sample."""
        return self._rows

    @property
    def extractor(self) -> Description:
        """What made the rows."""
        return self._layout.extractor

    def as_rows(self) -> Rows:
        return with_groups(Rows([self._rows], self._layout), self._ids, "group")

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Self:
        if isinstance(index, int | tuple) or getattr(index, "ndim", 1) != 1:
            raise TypeError("`Features` take a slice, a mask or a list of positions. Index their `rows` for any other.")
        part = copy.copy(self)
        part._rows, part._ids = self._rows[index], None if self._ids is None else self._ids[index]
        part._condition = None if self._condition is None else self._condition[index]
        if self.listing is not None:
            positions = torch.arange(len(self), device=self._rows.device)[index].tolist()
            part.listing = self.listing._replace(files=[self.listing.files[position] for position in positions])
        return part

    def __repr__(self) -> str:
        return f"Features({len(self):,} {replace(self._layout, extractor=NO_EXTRACTOR)}, from {self.extractor})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file. If that is cut short, a file that was there stays whole."""
        target = Path(path).expanduser()
        if target.suffix.lower() != ".npz":
            raise ValueError(f"Features are saved as `.npz` files, got {os.fspath(path)!r}.")
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            with draft.open("wb") as file:
                np.savez(file, **self._contents())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def _contents(self) -> dict[str, Any]:
        contents, about = {VERSION_KEY: FORMAT_VERSION, "rows": self._stored()}, self._layout.annotations()
        if self._ids is not None:
            contents["group"] = self._ids.cpu().numpy()
        if (condition := self._condition) is not None:
            contents["condition"] = condition._stored()
            about["condition"] = condition._layout.annotations() | {"names": list(condition.label_names.items())}
        if self.listing is not None:
            contents["files"] = np.frombuffer(json.dumps(self.listing).encode(), np.uint8)
        return contents | {"about": json.dumps(about)}

    def _stored(self) -> Any:
        return self._rows.to(CPU, stored_dtype(self._rows, self._layout)).numpy()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a file that `save` has written, in this release or an earlier one."""
        path = Path(path).expanduser()
        if not holds_features(path):
            raise ValueError(f"{path} was not written by `Features.save`. `Features.extract` reads other files.")
        try:
            with np.load(path) as archive:
                if (version := int(archive[VERSION_KEY])) > FORMAT_VERSION:
                    raise ValueError(
                        f"{path} has format version {version}, but this release of torchmetrics_frontier reads only "
                        f"versions up to {FORMAT_VERSION}. Upgrade the package to load it."
                    )
                rows, about = as_batch(archive["rows"], f"{path}"), json.loads(str(archive["about"]))
                group, condition, files = (archive.get(key) for key in ("group", "condition", "files"))
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        features = cls(rows, condition=condition, group=group)
        features._layout = features._layout.annotated(about)
        if (held := features._condition) is not None:
            held._layout, held.label_names = (
                held._layout.annotated(about["condition"]),
                dict(about["condition"]["names"]),
            )
        features.listing = None if files is None else Listing(*json.loads(files.tobytes()))
        return features


def as_condition(condition: Any, count: int) -> Extracted | None:
    """Strings are labels. One that spells a number is that number, so that a folder `3` meets the label 3."""
    if condition is None:
        return None
    if isinstance(condition, str) or not hasattr(condition, "__len__"):
        raise TypeError(
            f"`condition` must hold a label or a vector for each sample, got one {type(condition).__name__}."
        )
    if len(condition) != count:
        raise ValueError(f"Each sample needs its condition, got {count} samples and {len(condition)} conditions.")
    if isinstance(condition, Extracted):
        return condition
    if is_table(condition) or not (count and all(isinstance(item, str) for item in condition)):
        return Extracted(condition)
    labels = as_ids([int(name) if name.isdecimal() and len(name) < 19 else name for name in condition], "condition")
    named = Extracted(labels)
    named.label_names = {label: str(name) for label, name in zip(labels.tolist(), condition, strict=True)}
    return named


def holds_features(path: Path) -> bool:
    return VERSION_KEY in array_names(path)


def array_names(path: Path) -> list[str]:
    """Of a `.npz` file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is not a `.npz` file, or is cut short.") from error
