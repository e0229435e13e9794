"""Images with their captions, from a caption file or from a data set's folder."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from vlkit.data.caption_files import CaptionRow, read_caption_file
from vlkit.data.text_files import JSON_SUFFIXES, read_text, suffix_of
from vlkit.errors import DataError, some_of
from vlkit.vision.files import IMAGE_SUFFIXES, find_images, is_clutter

log = logging.getLogger(__name__)

_SPLITS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_CAPTION_FILES = ("metadata.*", "*.token.txt", "*.token", "captions.*", "results.csv", "*.parquet")
_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".txt", ".token", ".parquet")


@dataclass
class CaptionedImage:
    name: str | None
    captions: list[str] = field(default_factory=list)
    split: str | None = None  # train, validation or test, where the data set says
    image_id: str | None = None
    image: Path | bytes | None = None  # None until located, or if it is not there


def split_named(name: str) -> str | None:
    """Train, validation or test, for such names as "val2014"."""
    return _SPLITS.get(re.sub(r"[\d_-]+$", "", name))


def read_rows(path: Path) -> list[CaptionRow]:
    """The entries of a file, or of a folder, with names relative to the file's or that folder."""
    rows = (
        list(_folder_rows(path)) or _nested_rows(path) if path.is_dir() else read_caption_file(path)
    )
    if not rows:
        raise DataError(
            f"{path}: found no captions: expected a .txt file beside each image, "
            f"or one of {', '.join(_CAPTION_FILES)}"
        )
    listed = _flickr_splits(_root(path))
    named = [re.sub(r"[\d_-]+$", "", row.split or listed.get(row.name, "")) for row in rows]
    if unknown := sorted(set(named) - {"", *_SPLITS}):
        raise DataError(f"{path}: the split '{unknown[0]}' is not train, validation or test")
    return [replace(row, split=_SPLITS.get(name)) for row, name in zip(rows, named, strict=True)]


def read_captions(path: Path) -> list[CaptionedImage]:
    """One record an image, in the file's order."""
    images: dict[object, CaptionedImage] = {}
    for index, row in enumerate(read_rows(path)):
        blank = CaptionedImage(row.name, [], row.split, row.image_id, row.content)
        # Parquet keeps only base names, so two images there can share one.
        images.setdefault((row.name or index, row.content), blank).captions += filter(
            None, row.captions
        )
    return list(images.values())


def locate_images(images: Iterable[CaptionedImage], path: Path) -> None:
    """Find each image by its path, or else by its file name anywhere beside the captions."""
    root = _root(path)
    if root.name == "annotations":  # COCO keeps its images one level up
        root = root.parent
    by_name: dict[str, list[Path]] | None = None
    for record in images:
        if record.image is not None or record.name is None:
            continue
        if os.path.isfile(direct := _root(path) / record.name):
            record.image = direct
            continue
        if by_name is None:
            by_name = defaultdict(list)
            for found in find_images([root], quiet=True):
                by_name[found.name].append(found)
        # A photo of that name in another split is another photo.
        matches = [
            match
            for match in by_name[PurePosixPath(record.name).name]
            if not record.split or _split_of_folder(match, root) in (None, record.split)
        ]
        if len(matches) > 1:
            raise DataError(f"{path}: '{record.name}' could be {matches[0]} or {matches[1]}")
        record.image = matches[0] if matches else None


def _split_of_folder(image: Path, root: Path) -> str | None:
    return _SPLITS.get(image.relative_to(root).parts[0].lower())


def _root(path: Path) -> Path:
    return path if path.is_dir() else path.absolute().parent


def _folder_rows(folder: Path) -> Iterator[CaptionRow]:
    for pattern in _CAPTION_FILES:
        found = (f for f in folder.glob(pattern) if f.name[0] != "." and suffix_of(f) in _SUFFIXES)
        if files := sorted(found):
            if any(
                text.with_suffix(s).exists()
                for text in folder.glob("*.txt")
                for s in IMAGE_SUFFIXES
            ):
                log.warning("Reading %s, and not the .txt files beside the images", files[0])
            for file in files:
                split = _SPLITS.get(file.stem.split("-")[0])  # the Hub's train-00000-of-00001
                yield from (replace(r, split=r.split or split) for r in read_caption_file(file))
            return
    parts = [p for p in sorted(folder.iterdir()) if p.name.lower() in _SPLITS and p.is_dir()]
    for part in parts:
        yield from (replace(row, split=part.name.lower()) for row in _rows_under(part))
    for image in find_images([folder], skip=parts, quiet=True):
        name, sidecar = image.relative_to(folder), image.with_suffix(".txt")
        if sidecar.is_file():
            lines = filter(None, map(str.strip, read_text(sidecar).split("\n")))
            yield CaptionRow(name.as_posix(), tuple(lines))


def _nested_rows(folder: Path) -> list[CaptionRow]:
    """A clone from the Hub keeps its tables in data/, or in a folder for each config."""
    inner = [
        path for path in sorted(folder.iterdir()) if path.is_dir() and not is_clutter(path.name)
    ]
    inner = [path for path in inner if path.name == "data" or any(path.rglob("*.parquet"))]
    if len(inner) > 1:
        raise DataError(
            f"{folder} holds several data sets; name one: {some_of([*map(str, inner)])}"
        )
    return [row for path in inner for row in _rows_under(path)]


def _rows_under(part: Path) -> Iterator[CaptionRow]:
    for row in list(_folder_rows(part)) or _nested_rows(part):
        yield replace(row, name=row.name and f"{part.name}/{row.name}")


def _flickr_splits(folder: Path) -> dict[str | None, str]:
    return {
        name: split
        for split in ("train", "dev", "test")
        for listing in folder.glob(f"Flickr_8k.{split}Images.txt")
        for name in read_text(listing).split()
    }
