"""One reader for the files that captions come in."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

lazy import pyarrow.parquet

from vlkit.data.tables import (
    DELIMITERS,
    HEADER_SEARCH,
    Header,
    column_name,
    find_header,
    first_rows,
    read_cells,
)
from vlkit.data.text_files import JSON_SUFFIXES, numbered_lines, parse_json, read_text, suffix_of
from vlkit.errors import DataError, explain
from vlkit.vision.files import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

_NAME_KEYS = (
    "file_name",
    "filename",
    "image",
    "image_name",
    "image_path",
    "path",
    "file",
    "image_id",
)
_CAPTION_KEYS = (
    *("captions", "caption", "text", "comment", "sentences", "description"),
    *("sentence", "references", "reference", "ref"),
)
# "caption2", "caption_b" and pandas' "caption.1" are more of the same; "caption_de" may not be.
_CAPTION_COLUMN = re.compile(
    rf"(?P<key>{'|'.join(_CAPTION_KEYS)})"
    r"(?:[_.#(]*\d+\)?|_[a-e]|(?P<other>_(?!(?:ids?|number|index)$)\w+))?"
)
# Flickr8k's "name#0<tab>caption" and Flickr30k's "name| 0| caption", also with a lost separator.
_NUMBERED = re.compile(r'\s*([^\t"]+?)(?:#\d+(?:\s+|$)|\|\s*\d+\s*[|\s]\s*)([^\t]*)\s*$')


@dataclass(frozen=True)
class CaptionRow:
    """One entry of a caption file. Most formats give an image several entries."""

    name: str | None  # None for captions that come without an image
    captions: tuple[str, ...]
    split: str | None = None
    image_id: str | None = None  # COCO's, which its results files give instead of a name
    content: bytes | None = None  # the image itself, where the file holds it
    unread: tuple[str, ...] = ()  # columns that may hold captions too


def read_caption_file(path: Path) -> list[CaptionRow]:
    if suffix_of(path) == ".parquet":
        rows = list(_read_parquet(path))
    else:
        text = read_text(path)
        is_json = suffix_of(path) in JSON_SUFFIXES or text.lstrip()[:1] == "{"
        rows = list(_read_json(text, path) if is_json else _read_lines(text, path))
    if not rows:
        raise DataError(f"{path}: there are no captions in it")
    if unread := sorted({name for row in rows for name in row.unread}):
        log.warning(
            "%s: not reading %s; to have them read, name the columns caption1, caption2 and so on",
            path,
            ", ".join(unread),
        )
    return rows


def _read_parquet(path: Path) -> Iterator[CaptionRow]:
    try:
        records = pyarrow.parquet.read_table(path).to_pylist()
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: {explain(error)}") from error
    for number, record in enumerate(records, 1):
        yield _from_record(record, f"{path}: row {number}")


def _read_json(text: str, path: Path) -> Iterator[CaptionRow]:
    for line, value in parse_json(text, path):
        place = f"{path}:{line}"
        for record in _records_in(value, place):
            if not isinstance(record, dict):
                raise DataError(f"{place}: expected an object with an image and a caption")
            if not record.get("error"):  # how `vlkit caption` notes a file that it could not read
                yield _from_record(record, place)


def _records_in(value: Any, place: str) -> list[Any]:
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        return [value]
    try:
        if isinstance(value.get("annotations"), list):  # COCO
            names = {image["id"]: image.get("file_name") for image in value.get("images", [])}
            return [{"file_name": names.get(a["image_id"]), **a} for a in value["annotations"]]
        if isinstance(value.get("images"), list):  # Karpathy
            return [
                image
                | {
                    "file_name": str(PurePosixPath(image.get("filepath", ""), image["filename"])),
                    "image_id": image.get("cocoid"),
                }
                for image in value["images"]
            ]
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{place}: not COCO's or Karpathy's layout (at {error})") from error
    keys = tuple(map(column_name, value))
    if set(_NAME_KEYS) & set(keys) or _caption_columns(keys)[0]:
        return [value]
    return [{"file_name": name, "captions": captions} for name, captions in value.items()]


@lru_cache(maxsize=64)
def _caption_columns(names: tuple[str, ...]) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The places of the captions, and the names of other columns that may hold some too."""
    found = {n: match for n, name in enumerate(names) if (match := _CAPTION_COLUMN.fullmatch(name))}
    keys = {place: match["key"] for place, match in found.items() if not match["other"]}
    best = min(keys.values(), key=_CAPTION_KEYS.index, default=None)
    places = tuple(place for place, key in keys.items() if key == best)
    return places, tuple(names[place] for place in found if place not in places)


def _from_record(record: Mapping[str, Any], place: str) -> CaptionRow:
    return _from_fields(((column_name(k), v) for k, v in record.items() if v is not None), place)


def _from_fields(named: Iterable[tuple[str, Any]], place: str) -> CaptionRow:
    fields = dict(pairs := list(named))  # a table can have one name twice
    columns, unread = _caption_columns(tuple(name for name, _ in pairs))
    cells = [pairs[column][1] for column in columns] or [None]
    cells = [cell for cell in cells if not isinstance(cell, str) or cell.strip()] or [""]
    captions = [entry for cell in cells for entry in (cell if isinstance(cell, list) else [cell])]
    captions = [entry.get("raw") if isinstance(entry, dict) else entry for entry in captions]
    if not all(isinstance(caption, str) for caption in captions):
        raise DataError(f"{place}: expected text under one of: {', '.join(_CAPTION_KEYS)}")
    name, content = next((fields[key] for key in _NAME_KEYS if key in fields), None), None
    embedded: Any = fields.get("image")
    if isinstance(embedded, dict):  # the image type of `datasets`
        content = embedded.get("bytes")
        if isinstance(name, dict):
            name = name.get("path") or place
    return CaptionRow(
        None if name is None else _without_number(str(name)).replace("\\", "/"),
        tuple(caption.strip() for caption in captions),
        str(fields["split"]).strip().lower() if fields.get("split") else None,
        str(fields["image_id"]) if "image_id" in fields else None,
        content,
        unread,
    )


def _read_lines(text: str, path: Path) -> Iterator[CaptionRow]:
    lines = numbered_lines(text)
    for skipped, (_, line) in enumerate(lines[:HEADER_SEARCH]):
        if (match := _NUMBERED.match(line)) and _is_image_name(match[1]):
            return _read_numbered(lines[skipped:], path)
        if any(suffix in line.lower() for suffix in IMAGE_SUFFIXES):
            break
    return _read_table(text, path) if lines else iter(())


def _is_image_name(cell: str) -> bool:
    return PurePosixPath(_without_number(cell).lower()).suffix in IMAGE_SUFFIXES


def _without_number(name: str) -> str:
    return re.sub(r"#\d+$", "", name.strip())


def _read_numbered(lines: list[tuple[int, str]], path: Path) -> Iterator[CaptionRow]:
    for number, line in lines:
        if not (match := _NUMBERED.match(line)):
            raise DataError(f"{path}:{number}: expected an image name, a number and a caption")
        yield CaptionRow(match[1].strip(), (match[2].strip(),))


def _read_table(text: str, path: Path) -> Iterator[CaptionRow]:
    header = find_header(text, path, _is_header) or _implied_header(text, path)
    ends_in_text = _caption_columns(header.names)[0] == (len(header.names) - 1,)
    for line, cells in read_cells(text, path, header, ends_in_text):
        # An unclosed quote silently swallows the rows after it.
        swallowed = (row for cell in cells for row in cell.split("\n")[1:])
        if any(_is_image_name(row.split(header.delimiter)[0]) for row in swallowed):
            raise DataError(f"{path}:{line}: a quotation mark is not closed")
        row = _from_fields(zip(header.names, cells, strict=False), f"{path}:{line}")
        if not row.name:
            raise DataError(f"{path}:{line}: the image's name is missing")
        yield row


def _is_header(names: tuple[str, ...]) -> bool:
    return bool(set(names) & set(_NAME_KEYS) and _caption_columns(names)[0])


def _implied_header(text: str, path: Path) -> Header:
    """Two columns need no header."""
    for delimiter in DELIMITERS:
        for index, cells in enumerate(first_rows(text, path, delimiter)):
            if len(cells) == 2 and _is_image_name(cells[0]) != _is_image_name(cells[1]):
                names = ("file_name" if _is_image_name(cell) else "caption" for cell in cells)
                return Header(delimiter, tuple(names), index)
            if any(map(_is_image_name, cells)):
                break
    raise DataError(
        f"{path}: found no header with an image column ({', '.join(_NAME_KEYS)}) "
        f"and a caption column ({', '.join(_CAPTION_KEYS)})"
    )
