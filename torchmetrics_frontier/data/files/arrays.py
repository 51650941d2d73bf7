"""An array in a `.npy` or `.npz` file."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
lazy from PIL import Image

from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier.data.extracted import array_names
from torchmetrics_frontier.data.pictures import Pictures


class ArrayFile:
    """It is read in batches, since the images that diffusion papers publish this way take many gigabytes."""

    def __init__(self, path: Path, keys: Sequence[str]) -> None:
        self.path, self.key = path, _choose_key(path, keys) if path.suffix.lower() == ".npz" else None
        with self._opened() as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self.shape, self._is_transposed, self.dtype = read_header(file)
            self._offset = file.tell()
        if self.dtype.kind not in "biufU" or not self.shape:
            raise ValueError(f"{path} must hold numbers or texts, one sample a row, got {self.dtype} of {self.shape}.")
        if self.key == "arr_0" and not keys and len(self.shape) != 4 and len(array_names(path)) > 1:
            raise _several_arrays(path)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def kind(self) -> Literal["images", "maybe images", "text", "rows"]:
        """Grey images have the shape of series, and floats with their channels last that of motions."""
        if self.dtype.kind == "U":
            return "text"
        if self.holds_pictures or (len(self.shape) == 4 and self.shape[1] in (1, 3) and min(self.shape[2:]) > 1):
            return "images"
        return (
            "maybe images" if self._has_channels_last or (len(self.shape) == 3 and min(self.shape[1:]) > 4) else "rows"
        )

    @property
    def holds_pictures(self) -> bool:
        """8-bit images with their channels last."""
        return self._has_channels_last and self.dtype == np.uint8

    @property
    def _has_channels_last(self) -> bool:
        channels = (1, 3, 4) if self.dtype == np.uint8 else (1, 3)
        return len(self.shape) == 4 and self.shape[3] in channels and self.shape[1] not in (1, 3) and self.shape[2] > 1

    def batches(self, part: range, size: int) -> Iterator[Any]:
        for batch in self._arrays(part, size):
            if self.holds_pictures:
                require_extra("models", "PIL")
                yield Pictures(map(Image.fromarray, batch[..., 0] if batch.shape[3] == 1 else batch))
            else:
                yield batch.tolist() if self.dtype.kind == "U" else batch

    def _arrays(self, part: range, size: int) -> Iterator[NDArray[Any]]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self._opened() as file:
            if self._is_transposed:  # its rows are spread over the whole file
                whole = npy.read_array(file)[part.start : part.stop]
                yield from (whole[start : start + size] for start in range(0, len(whole), size))
                return
            file.seek(self._offset + part.start * row_bytes)
            for start in part[::size]:
                count = min(size, part.stop - start)
                yield np.frombuffer(file.read(count * row_bytes), self.dtype).reshape(count, *self.shape[1:])

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            try:
                if self.key is None:
                    yield stack.enter_context(self.path.open("rb"))
                else:
                    archive = stack.enter_context(zipfile.ZipFile(self.path))
                    yield stack.enter_context(archive.open(f"{self.key}.npy"))
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise ValueError(f"{self.path} is not a NumPy file, or is damaged: {error}") from error


def _choose_key(path: Path, keys: Sequence[str]) -> str:
    names = array_names(path)
    if named := [key for key in keys if key in names]:
        return named[0]
    if len(names) == 1:
        return names[0]
    if not keys and "arr_0" in names:  # next to its labels or statistics
        return "arr_0"
    raise _several_arrays(path)


def _several_arrays(path: Path) -> ValueError:
    return ValueError(
        f"{path} holds the arrays {array_names(path)}. Name the one with the samples as `field`, or in a shell as "
        "`--field`, which may be given once for each kind of file."
    )
