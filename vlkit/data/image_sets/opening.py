"""From the name of a data set to the names of its images, and a way to fetch each."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vlkit.data.image_sets.folders import PhotoFolder
from vlkit.data.image_sets.parquet import holds_images
from vlkit.data.image_sets.splits import Rows, loading_data_set, open_imagefolder, open_splits
from vlkit.errors import DataError, explain
from vlkit.vision.files import report_passed_over
from vlkit.vision.images import Unavailable

log = logging.getLogger(__name__)


class ImageSet(NamedTuple):
    splits: dict[str, str]  # of each image, by its name, in order
    load: Callable[[str], str | bytes]
    named_files: Callable[[], Iterable[str]] = tuple  # by its cells, so they may lie anywhere


def open_image_set(
    name: str, split: str | None, column: str | None, exclude: Sequence[str] = ()
) -> ImageSet:
    """A Hub id, a Parquet or zip file, or a folder. Without `split`, all its images."""
    path = Path(name)
    if path.is_dir() or (path.is_file() and path.suffix.lower() == ".zip"):
        folder = PhotoFolder(path, exclude)
        if column in (None, "image") and not _holds_tables(folder):
            report_passed_over(folder.others)
            return _photos(folder, name, split, column)
        if folder.photos and column is None:
            log.warning("Reading the tables of %s, not its %d photo(s)", name, len(folder.photos))
    if exclude:
        raise DataError(f"--exclude leaves out files, and the images of '{name}' are rows")
    return _numbered(open_splits(name, split, column), name, column)


def _holds_tables(folder: PhotoFolder) -> bool:
    def with_suffix(*suffixes: str) -> list[Path]:
        return [file for file in folder.others if file.suffix in suffixes and file.is_file()]

    if not folder.photos:
        return bool(with_suffix(".parquet", ".arrow", ".tar", ".csv", ".json", ".jsonl"))
    shards = with_suffix(".tar")  # or else a backup among the photos
    return (
        len(shards) >= len(folder.photos)
        or bool(with_suffix(".arrow"))
        or any(map(holds_images, with_suffix(".parquet")))
    )


def _photos(folder: PhotoFolder, name: str, split: str | None, column: str | None) -> ImageSet:
    """Row numbers mean something only where `datasets` has a row for each photo, and no more."""
    if folder.photos and not folder.archives:
        parts = open_imagefolder(name)
        listed = {os.path.realpath(os.fsdecode(image)) for rows in parts.values() for image in rows}
        if split in (None, *parts) and listed == set(map(os.path.realpath, folder.photos)):
            return _numbered({k: v for k, v in parts.items() if split in (None, k)}, name, column)
    splits = folder.splits()
    if split is not None and split not in splits.values():
        known = ", ".join(dict.fromkeys(filter(None, splits.values())))
        raise DataError(f"'{name}' has no split '{split}', only {known}")
    own = {photo: part for photo, part in splits.items() if split in (None, part)}
    return ImageSet(own, _failing_late(folder.load))


def _numbered(parts: Mapping[str, Rows], name: str, column: str | None) -> ImageSet:
    """A row's name is whole, so that it is never taken for a row of another data set."""
    source = name.rstrip("/") + (f":{column}" if column else "")

    def load(row: str) -> str | bytes:
        part, _, number = row.removeprefix(f"{source}/").rpartition("/")
        return parts[part][int(number)]

    def named_files() -> Iterator[str]:
        """Of a photo in a zip, the zip."""
        with loading_data_set(name):
            yield from (path.rpartition("::")[2] for own in parts.values() for path in own.paths())

    rows = {f"{source}/{part}/{n}": part for part, own in parts.items() for n in range(len(own))}
    return ImageSet(rows, _failing_late(load), named_files)


def _failing_late(load: Callable[[str], str | bytes]) -> Callable[[str], str | bytes]:
    """An image that cannot be fetched costs only its own caption."""

    def attempt(name: str) -> str | bytes:
        try:
            return load(name)
        except Exception as error:  # archives, Arrow and each HTTP client have errors of their own
            return Unavailable(explain(error))

    return attempt
