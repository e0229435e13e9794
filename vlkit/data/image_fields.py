"""An app's own facts about its pictures, such as titles, prices and dates."""

import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from vlkit.data.tables import find_header, read_cells
from vlkit.data.text_files import parse_json, read_text
from vlkit.errors import DataError

MAX_FIELDS_LENGTH = 100_000  # characters, for one picture
METADATA = ("metadata.jsonl", "metadata.csv")


def as_fields(given: Any) -> dict[str, str | float]:
    """Texts and numbers. A list is joined, and a true flag is its own name."""
    if not isinstance(given, Mapping):
        raise ValueError('fields must be an object, such as {"price": 28}')
    fields: dict[str, str | float] = {}
    for key, value in given.items():
        if isinstance(value, bool):
            fields |= {str(key): str(key)} if value else {}
        elif isinstance(value, Real) and abs(value) < 1e300:  # type: ignore[operator]  # nor NaN
            fields[str(key)] = float(value)
        elif isinstance(value, list | tuple):
            fields[str(key)] = ", ".join(str(own) for own in value if isinstance(own, str | Real))
        elif not isinstance(value, Mapping | Real | None):
            fields[str(key)] = str(value)
    if sum(len(key) + len(str(value)) for key, value in fields.items()) > MAX_FIELDS_LENGTH:
        raise ValueError(f"its fields are over the limit of {MAX_FIELDS_LENGTH:,} characters")
    return {_whole(key): _whole(v) if isinstance(v, str) else v for key, v in fields.items()}


def _whole(text: str) -> str:
    return text.encode(errors="replace").decode()  # an export may cut an emoji in two


Fields = Annotated[dict[str, str | float], BeforeValidator(as_fields)]


def split_fields(images: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[str, Fields]]:
    """Each image may be given as `{"path": image, "fields": {...}}`. This takes those apart."""
    sources, fields = dict(images), {}
    for name, entry in images.items():
        if isinstance(entry, Mapping):
            if "path" not in entry or entry.keys() - {"path", "fields"}:
                raise DataError(f'the image \'{name}\' must be a path, or have "path" and "fields"')
            sources[name] = entry["path"]
            fields[str(name)] = _checked(entry.get("fields") or {}, f"the image '{name}'")
    return sources, fields


def with_fields(images: Mapping[str, Any], fields: Mapping[str, Fields]) -> dict[str, Any]:
    """The reverse of `split_fields`."""
    return {name: {"path": own, "fields": fields.get(name)} for name, own in images.items()}


def read_fields(folders: Iterable[Path], images: Mapping[str, Path]) -> dict[str, Fields]:
    """Those images' fields, from the metadata.jsonl or metadata.csv of any of the folders."""
    found: dict[str, Fields] = {}
    for path in (folder / name for folder in folders for name in METADATA):
        for line, row in _rows(path) if path.is_file() else ():
            if not isinstance(row, dict) or not isinstance(name := row.pop("file_name", 0), str):
                raise DataError(f"{path}:{line}: expected an object with a file_name")
            file = os.path.abspath(path.parent / name.strip().replace("\\", "/"))
            found[file] = found.get(file, {}) | _checked(row, f"{path}:{line}")
    own = ((name, found.get(os.path.abspath(file))) for name, file in images.items() if found)
    return {name: fields for name, fields in own if fields}


def _rows(path: Path) -> Iterator[tuple[int, Any]]:
    text = read_text(path)
    if path.suffix == ".jsonl":
        yield from parse_json(text, path)
    elif header := find_header(text, path, lambda names: "file_name" in names):
        for line, cells in read_cells(text, path, header, ends_in_text=False, strict=True):
            row = zip(header.names, map(str.strip, cells), strict=False)
            yield line, {key: cell for key, cell in row if cell or key == "file_name"}
    elif text.strip():
        raise DataError(f"{path}: expected a header with a file_name column")


def _checked(given: Any, place: str) -> Fields:
    try:
        return as_fields(given)
    except ValueError as error:
        raise DataError(f"{place}: {error}") from error
