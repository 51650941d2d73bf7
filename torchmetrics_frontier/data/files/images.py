"""A folder of images."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from PIL import Image, ImageOps

from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier._runtime.threads import map_ahead, one_ahead
from torchmetrics_frontier.data.extracted import Listing
from torchmetrics_frontier.data.pictures import Pictures

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
#: A batch ends once it has this many pixels. Decoding so many takes longer than any launches, and more would only
#: take memory.
_BATCH_PIXELS = 2**23
#: Pillow decodes outside the interpreter's lock, but more threads than this would only wait for it.
_MOST_THREADS = 16
#: Smaller images are decoded sooner than they are handed to a thread.
_QUICK_PIXELS = 64 * 64


class ImageFolder:
    """The images in a folder and all below it, in the order of their paths. Hidden files and folders are skipped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paths = sorted(_image_paths(folder), key=lambda path: path.split(os.sep))
        if not self.paths:
            raise ValueError(f"{folder} holds no images. Their names must end in {', '.join(SUFFIXES)}.")

    def __len__(self) -> int:
        return len(self.paths)

    def listing(self) -> Listing:
        return Listing(str(self.folder), [(self._name(path), os.path.getsize(path)) for path in self.paths])

    def classes(self) -> list[str]:
        """Each image's subfolder."""
        names = [self._name(path).split("/") for path in self.paths]
        if loose := [parts[0] for parts in names if len(parts) == 1]:
            raise ValueError(f"Classes are the subfolders of {self.folder}, but {loose[0]} is in none.")
        return [parts[0] for parts in names]

    def sample_at(self, position: int) -> tuple[str, Any]:
        return self._name(self.paths[position]), _decode(_open(self.paths[position]))

    def _name(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.folder, "")).replace(os.sep, "/")

    def batches(self, part: range, size: int) -> Iterator[Pictures]:
        """The next batch is decoded in threads while the last one is used."""
        threads = min(_MOST_THREADS, os.cpu_count() or 1)
        opened = map(_open, self.paths[part.start : part.stop])
        images = map_ahead(_decode, opened, threads, lambda image: image.width * image.height <= _QUICK_PIXELS)
        return one_ahead(_in_batches(images, size))


def listed_image(listing: Listing, position: int) -> tuple[str, Any]:
    """Its name, and the image if that file is still there."""
    name, size = listing.files[position]
    path = os.path.join(listing.folder, name)
    with suppress(OSError, ValueError, ModuleNotFoundError):
        if os.path.getsize(path) == size:
            return name, _decode(_open(path))
    return name, None


def _in_batches(images: Iterator[Any], size: int) -> Iterator[Pictures]:
    batch, pixels = Pictures(), 0
    for image in images:
        batch.append(image)
        pixels += image.width * image.height
        if len(batch) == size or pixels >= _BATCH_PIXELS:
            yield batch
            batch, pixels = Pictures(), 0
    if batch:
        yield batch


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


def _open(path: str) -> Any:
    require_extra("models", "PIL")
    with _named_if_unreadable(path):
        return Image.open(path)


def _decode(image: Any) -> Any:
    with _named_if_unreadable(image.filename), image:
        # A camera's MPO file is one photograph, with previews or depth maps behind it.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise ValueError("it has several frames or pages. Save each as a file, or feed them as an array")
        ImageOps.exif_transpose(image, in_place=True)  # it loads the pixels
    return image


@contextmanager
def _named_if_unreadable(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's decoders raise many kinds
        raise ValueError(f"The image {path} cannot be read: {error}") from error
