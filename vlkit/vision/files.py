"""Finding the images under files and folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .avif .heic .heif .tif .tiff .bmp .gif".split()
)


def find_images(paths: Iterable[str | Path], skip: Iterable[Path] = ()) -> Iterator[Path]:
    """Each file named, whatever it is called, and the images in each folder, in a stable order."""
    visited = {folder.resolve() for folder in skip}
    for path in map(Path, paths):
        if os.path.isdir(path):
            yield from _walk(path, visited)
        else:
            yield path


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in visited:  # a symlink loop, or a folder named twice
        return
    visited.add(real)
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        yield folder  # opening it reports the cause, like any other bad input
        return
    for name in names:
        if name.startswith("."):
            continue
        path = folder / name
        if os.path.isdir(path):
            yield from _walk(path, visited)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            yield path
