"""One reader for the files that captions come in."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from vlkit.data.text_files import JSON_SUFFIXES, numbered_lines, parse_json, read_text, suffix_of
from vlkit.errors import DataError, explain
from vlkit.vision.files import IMAGE_SUFFIXES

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
_CAPTION_KEYS = ("captions", "caption", "text", "comment", "sentences", "description")
# Flickr8k's "name#0<tab>caption" and Flickr30k's "name| 0| caption", also with a lost separator.
_NUMBERED = re.compile(r'\s*([^\t"]+?)(?:#\d+(?:\s+|$)|\|\s*\d+\s*[|\s]\s*)([^\t]*)\s*$')
_HEADER_SEARCH = 20  # rows; a title may stand above the header


@dataclass(frozen=True)
class CaptionRow:
    """One entry of a caption file. Most formats give an image several entries."""

    name: str | None  # None for captions that come without an image
    captions: tuple[str, ...]
    split: str | None = None
    image_id: str | None = None  # COCO's, which its results files give instead of a name
    content: bytes | None = None  # the image itself, where the file holds it


def read_caption_file(path: Path) -> list[CaptionRow]:
    if suffix_of(path) == ".parquet":
        rows = list(_read_parquet(path))
    else:
        text = read_text(path)
        is_json = suffix_of(path) in JSON_SUFFIXES or text.lstrip()[:1] == "{"
        rows = list(_read_json(text, path) if is_json else _read_lines(text, path))
    if not rows:
        raise DataError(f"{path}: there are no captions in it")
    return rows


def _read_parquet(path: Path) -> Iterator[CaptionRow]:
    import pyarrow.parquet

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
    if {*_NAME_KEYS, *_CAPTION_KEYS} & set(map(_column_name, value)):
        return [value]
    return [{"file_name": name, "captions": captions} for name, captions in value.items()]


def _from_record(record: Mapping[str, Any], place: str) -> CaptionRow:
    fields = {_column_name(key): value for key, value in record.items() if value is not None}
    found = next((fields[key] for key in _CAPTION_KEYS if key in fields), None)
    captions: list[Any] = found if isinstance(found, list) else [found]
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
    )


def _column_name(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def _read_lines(text: str, path: Path) -> Iterator[CaptionRow]:
    lines = numbered_lines(text)
    for skipped, (_, line) in enumerate(lines[:_HEADER_SEARCH]):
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
    delimiter, header, skipped = _find_header(text, path)
    rows = _cells(text, delimiter, path)
    for line, cells in islice(rows, skipped, None):
        while len(cells) > len(header) and not cells[-1].strip():
            cells.pop()
        if not "".join(cells).strip() or list(map(_column_name, cells)) == header:
            continue
        if len(cells) > len(header):
            if header[-1] not in _CAPTION_KEYS:
                raise DataError(f"{path}:{line}: more cells than columns; quote the caption")
            cells[len(header) - 1 :] = [delimiter.join(cells[len(header) - 1 :])]
        row = _from_record(dict(zip(header, cells, strict=False)), f"{path}:{line}")
        if not row.name:
            raise DataError(f"{path}:{line}: the image's name is missing")
        yield row


def _cells(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    mark = re.escape(delimiter)
    is_spaced = bool(re.search(rf'^[^{mark}\n]*{mark} +"', text, re.MULTILINE))  # a.jpg, "A dog"
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=is_spaced)
    try:
        for cells in reader:
            # An unclosed quote silently swallows the rows after it.
            swallowed = (line for cell in cells for line in cell.split("\n")[1:])
            if any(_is_image_name(line.split(delimiter)[0]) for line in swallowed):
                start = reader.line_num - "".join(cells).rstrip().count("\n")
                raise DataError(f"{path}:{start}: a quotation mark is not closed")
            yield reader.line_num, cells
    except csv.Error as error:
        raise DataError(f"{path}:{reader.line_num}: {error}") from error


def _find_header(text: str, path: Path) -> tuple[str, list[str], int]:
    """The delimiter, the column names, and how many rows come before the data."""
    starts = {d: list(islice(_cells(text, d, path), _HEADER_SEARCH)) for d in ",;\t|"}
    for delimiter, rows in starts.items():
        for index, (_, cells) in enumerate(rows):
            names = [_column_name(cell) for cell in cells]
            if set(names) & set(_NAME_KEYS) and set(names) & set(_CAPTION_KEYS):
                while not names[-1]:
                    names.pop()
                return delimiter, names, index + 1
    for delimiter, rows in starts.items():  # two columns need no header
        for index, (_, cells) in enumerate(rows):
            if len(cells) == 2 and _is_image_name(cells[0]) != _is_image_name(cells[1]):
                names = ["file_name" if _is_image_name(cell) else "caption" for cell in cells]
                return delimiter, names, index
            if any(map(_is_image_name, cells)):
                break
    raise DataError(
        f"{path}: found no header with an image column ({', '.join(_NAME_KEYS)}) "
        f"and a caption column ({', '.join(_CAPTION_KEYS)})"
    )
