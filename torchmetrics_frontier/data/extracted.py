"""Extracted rows, and their saved form.

Format 2 is a NumPy archive without pickles. It has `frontier_features_version`, `rows`, `about`, a JSON object with
the `extractor` and the names of any `columns`, and with ids also `group`. Format 1 has no ids.
"""

import json
import os
import uuid
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from typing_extensions import Self

from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.arrays import as_batch, column_names
from torchmetrics_frontier.data.groups import with_groups
from torchmetrics_frontier.data.layout import NO_EXTRACTOR, Description, Layout
from torchmetrics_frontier.data.rows import Rows, stored_dtype

FORMAT_VERSION = 2
VERSION_KEY = "frontier_features_version"


class Extracted:
    """Rows that skip the extractor. Sources can hold these, so `Features` adds the way to make them of a source."""

    def __init__(self, rows: Any, *, group: Any = None) -> None:
        self._rows = as_batch(rows, "`rows`")
        self._layout = Layout.of(self._rows, column_names(rows))
        ids = with_groups(Rows([self._rows], self._layout), group, "group").groups
        self._ids = ids.first if ids else None

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        return cls._of(
            rows.first if len(rows.batches) == 1 else rows.as_tensor(),
            rows.layout,
            rows.groups and rows.groups.as_tensor(),
        )

    @classmethod
    def _of(cls, rows: Tensor, layout: Layout, group: Any) -> Self:
        features = cls(rows, group=group)
        features._layout = layout
        return features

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
        return self._of(self._rows[index], self._layout, None if self._ids is None else self._ids[index])

    def __repr__(self) -> str:
        return f"Features({len(self):,} {replace(self._layout, extractor=NO_EXTRACTOR)}, from {self.extractor})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file. If that is cut short, a file that was there stays whole."""
        target = Path(path).expanduser()
        if target.suffix.lower() != ".npz":
            raise ValueError(f"Features are saved as `.npz` files, got {os.fspath(path)!r}.")
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        contents: dict[str, Any] = {
            VERSION_KEY: FORMAT_VERSION,
            "rows": self._rows.to(CPU, stored_dtype(self._rows, self._layout)).numpy(),
            "about": json.dumps(self._layout.annotations()),
        }
        if self._ids is not None:
            contents["group"] = self._ids.cpu().numpy()
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            with draft.open("wb") as file:
                np.savez(file, **contents)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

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
                group = archive.get("group")
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        return cls._of(rows, Layout.of(rows).annotated(about), group)


def holds_features(path: Path) -> bool:
    return VERSION_KEY in array_names(path)


def array_names(path: Path) -> list[str]:
    """Of a `.npz` file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is not a `.npz` file, or is cut short.") from error
