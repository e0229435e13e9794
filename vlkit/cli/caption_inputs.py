"""What `vlkit caption` is asked to caption: files and folders, lists of them, or a data set."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vlkit.data.text_files import decode_text, read_text
from vlkit.errors import DataError
from vlkit.runtime.launcher import launched_processes
from vlkit.storage.guard import Listing
from vlkit.vision.files import find_images
lazy from vlkit.data.image_sets.opening import open_image_set
lazy from vlkit.vision.images import ImageSource

# As a field's own annotation, this would set off the lazy import.
type Loader = Callable[[str], ImageSource]


@dataclass(frozen=True)
class Inputs:
    # Each image's name, in order, with its group: the folder that it was found in, or "" for
    # all those that were named one by one.
    groups: dict[str, str]
    load: Loader = str
    named_files: Listing = tuple  # by the cells of a data set


def named_paths(paths: list[Path], lists: list[Path]) -> list[Path]:
    """The arguments and the lists' entries. `-` stands for a list on standard input."""
    named = [path for path in paths if str(path) != "-"]
    if len(named) < len(paths):
        lists = [*lists, Path("-")]
    named += (Path(entry) for path in lists for entry in _entries(path))
    if lists and not named:
        raise DataError(f"there are no paths in {', '.join(map(str, lists))}")
    if not named:
        raise DataError("name some images, a folder, a --list or a --dataset")
    if not any(map(os.path.exists, named)):
        raise DataError(f"{named[0]}: no such file or directory")
    return named


def _entries(path: Path) -> Iterator[str]:
    if str(path) == "-":
        if launched_processes() > 1:
            raise DataError("several processes cannot share standard input; use --list FILE")
        text = decode_text(sys.stdin.buffer, "the list of paths on standard input")
    else:
        text = read_text(path)
    for line in text.split("\0" if "\0" in text else "\n"):
        # Spaces at the ends, and the quotes of Windows' "Copy as path", are seldom part of a name.
        if entry := line if os.path.lexists(line) else re.sub(r'^"(.*)"$', r"\1", line.strip()):
            yield entry


def from_paths(paths: list[Path], exclude: Sequence[str] = ()) -> Inputs:
    named = set(map(str, paths))
    found = map(str, find_images(paths, exclude=exclude))
    images = {os.path.abspath(image): image for image in found}
    folders = (sys.intern(os.path.dirname(absolute)) for absolute in images)
    pairs = zip(images.values(), folders, strict=True)
    return Inputs({image: "" if image in named else folder for image, folder in pairs})


def from_dataset(
    name: str, split: str | None, column: str | None, exclude: Sequence[str] = ()
) -> Inputs:
    """Each split is a group."""
    return Inputs(*open_image_set(name, split, column, exclude))
