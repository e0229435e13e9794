"""Formats that are written a record at a time, and read back to resume a run."""

import csv
import io
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vlkit.cli.output.terminal import harmless
from vlkit.errors import DataError

Record = dict[str, Any]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Unfamiliar(Exception):
    """Holds the number of a line that vlkit did not write."""


class RecordFormat(ABC):
    opening = separator = closing = ""

    def check(self, images: Iterable[str]) -> None:  # noqa: B027
        """Refuse, before any work, images that the format cannot name."""

    def name_of(self, image: str) -> str:
        """One name for an image as it was given, and as `read` gives it back."""
        return os.path.normpath(image)

    def renamed(self, entry: str, record: Record, image: str) -> str:
        """An earlier entry, for an image that is now spelled otherwise."""
        return self.entry(record | {"image": image}) or entry

    @abstractmethod
    def entry(self, record: Record) -> str | None:
        """None for a record that the format leaves out."""

    @abstractmethod
    def read(self, lines: Iterable[str]) -> Iterator[tuple[str, Record]]:
        """Each entry as it stands, with its record, but for a last line that a kill cut short."""


class JsonLines(RecordFormat):
    def __init__(self, key: str, *others: str) -> None:
        self.key, self.others = key, others  # every line starts with `key`, and has the others

    def entry(self, record: Record) -> str | None:
        return json_line(record) + "\n"

    def read(self, lines: Iterable[str]) -> Iterator[tuple[str, Record]]:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError, RecursionError:
                record, start = None, f'{{"{self.key}"'
                if not line.endswith("\n") and line[: len(start)] == start[: len(line)]:
                    return
            is_named = isinstance(record, dict) and isinstance(record.get(self.key), str)
            if not (is_named and all(key in record for key in self.others)):
                raise Unfamiliar(number)
            yield line.rstrip() + "\n", record


class ImageFolder(JsonLines):
    """The `metadata.jsonl` of a `datasets` imagefolder."""

    def __init__(self, folder: Path) -> None:
        super().__init__("file_name", "text")
        self.folder = os.path.abspath(folder)

    def check(self, images: Iterable[str]) -> None:
        for image in images:
            if not Path(os.path.abspath(image)).is_relative_to(self.folder):
                raise DataError(f"a metadata file must be in a folder above {image}")

    def name_of(self, image: str) -> str:
        return Path(os.path.relpath(image, self.folder)).as_posix()

    def renamed(self, entry: str, record: Record, image: str) -> str:
        if (name := self.name_of(image)) == record["file_name"]:
            return entry
        return json_line(json.loads(entry) | {"file_name": name}) + "\n"

    def entry(self, record: Record) -> str | None:
        if "error" in record:
            return None
        name = self.name_of(record["image"])
        rest = {key: record[key] for key in ("score", "status")}
        return super().entry({"file_name": name, "text": record["caption"], **rest})

    def read(self, lines: Iterable[str]) -> Iterator[tuple[str, Record]]:
        for entry, row in super().read(lines):
            if not (isinstance(row["text"], str) and row["text"].strip()):
                raise DataError(f"{row['file_name']} has a row but no text; delete that row first")
            image = os.path.join(self.folder, row["file_name"])
            yield entry, row | {"image": image, "caption": row["text"]}


class CocoResults(JsonLines):
    """A JSON array, an entry a line."""

    opening, separator, closing = "[\n", ",", "]\n"

    def __init__(self) -> None:
        super().__init__("image", "image_id")
        self._owners: dict[int | str, str] = {}

    def check(self, images: Iterable[str]) -> None:
        for image in images:
            other = self._owners.setdefault(_image_id(image), image)
            if os.path.abspath(other) != os.path.abspath(image):
                raise DataError(f"{other} and {image} would share an image_id; use another format")

    def entry(self, record: Record) -> str | None:
        if "error" in record:
            return None
        return super().entry(record | {"image_id": _image_id(record["image"])})

    def read(self, lines: Iterable[str]) -> Iterator[tuple[str, Record]]:
        entries = ("" if line.strip() in "[]" else line.lstrip(",") for line in lines)
        return super().read(entries)


class Csv(RecordFormat):
    """Nothing in it is a formula to a spreadsheet."""

    columns = ["image", "caption", "score", "status", "error"]
    opening = ",".join(columns) + "\n"

    def check(self, images: Iterable[str]) -> None:
        if name := next((image for image in images if re.search("[\ud800-\udfff]", image)), None):
            raise DataError(f"{name}: CSV cannot hold a name that is not UTF-8; use JSON Lines")

    def entry(self, record: Record) -> str | None:
        # "./" leaves a path as good as it was. Other text gets the spreadsheets' own mark.
        cells = [
            ("./" if column == "image" else "'") + cell
            if isinstance(cell := record.get(column, ""), str) and _FORMULA.match(cell)
            else cell
            for column in self.columns
        ]
        return _csv_line(cells)

    def read(self, lines: Iterable[str]) -> Iterator[tuple[str, Record]]:
        whole = (line for index, line in enumerate(lines) if not self._was_cut(line, index == 0))
        reader = csv.reader(whole, strict=True)
        try:
            if next(reader, self.columns) != self.columns:
                raise Unfamiliar(1)
            for cells in filter(any, reader):
                record: Record = dict(zip(self.columns, cells, strict=True))
                score = float(record["score"] or 0)
                entry = _csv_line((record | {"score": record["score"] and score}).values())
                record["score"] = score
                if record["caption"][:1] == "'" and _FORMULA.match(record["caption"][1:]):
                    record["caption"] = record["caption"][1:]
                del record["error" if record["caption"] else "caption"]
                yield entry, record
        except (csv.Error, ValueError) as error:
            raise Unfamiliar(reader.line_num) from error

    def _was_cut(self, line: str, is_header: bool) -> bool:
        """By a kill. Our rows begin with a quote, and one that was cut lacks a quote or a cell."""
        if line.endswith("\n"):
            return False
        if is_header:
            return self.opening.startswith(line)
        is_short = line.count('"') % 2 or len(next(csv.reader([line]))) < len(self.columns)
        return line.startswith('"') and bool(is_short)


def json_line(record: Record) -> str:
    # JSON allows U+009B and U+2028 raw, but terminals obey one, and readers split at the other.
    return harmless(json.dumps(record, ensure_ascii=False), json.dumps)


def _csv_line(cells: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _image_id(image: str) -> int | str:
    """COCO's number for a file with one of its names, and the stem for any other."""
    stem = Path(image).stem
    return int(number[1]) if (number := re.fullmatch(r"(?:COCO_\w+_)?([0-9]+)", stem)) else stem
