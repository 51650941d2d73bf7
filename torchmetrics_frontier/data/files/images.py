"""A folder of images."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchmetrics_frontier._runtime.exceptions import needs_extra
from torchmetrics_frontier.data.pictures import Pictures

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
#: A batch ends once it has this many pixels, so that one of photographs still fits in memory.
_BATCH_PIXELS = 2**25


class ImageFolder:
    """The images in a folder and all below it, in the order of their paths. Hidden files and folders are skipped."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(_image_paths(folder), key=lambda path: path.split(os.sep))
        if not self.paths:
            raise ValueError(f"{folder} holds no images. Their names must end in {', '.join(SUFFIXES)}.")

    def __len__(self) -> int:
        return len(self.paths)

    def batches(self, part: range, size: int) -> Iterator[Pictures]:
        batch, pixels = Pictures(), 0
        for index in part:
            batch.append(_read(self.paths[index]))
            pixels += batch[-1].width * batch[-1].height
            if len(batch) == size or pixels >= _BATCH_PIXELS or index == part[-1]:
                yield batch
                batch, pixels = Pictures(), 0


def _image_paths(folder: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        # A link may lead back, or to a folder that is read anyway.
        if (place := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(place)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        names = (name for name in files if not name.startswith(".") and name.lower().endswith(SUFFIXES))
        yield from (os.path.join(parent, name) for name in names)


def _read(path: str) -> Any:
    with needs_extra("models"):
        from PIL import Image, ImageOps
    try:
        with Image.open(path) as stored:
            # A camera's MPO file is one photograph, with previews or depth maps behind it.
            if getattr(stored, "is_animated", False) and stored.format != "MPO":
                raise ValueError("it has several frames or pages. Save each as a file, or feed them as an array")
            image: Any = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"The image {path} cannot be read: {error}") from error
    image.filename = path
    return image
