"""Writing results as they come, without ever harming a file that is already there."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from rich.text import Text

from vlkit.cli.terminal import print_table
from vlkit.errors import DataError
from vlkit.storage import atomic

Record = dict[str, Any]


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


FormatOption = Annotated[
    Format | None, typer.Option("--format", help="A table by default, or JSON Lines with -o.")
]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")]
HtmlOption = Annotated[Path | None, typer.Option(help="Also write a self-contained review page.")]
ResumeOption = Annotated[bool, typer.Option("--resume", help="Go on with an unfinished -o file.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]

_TABLE_ROWS = 16


@dataclass(frozen=True)
class TableLayout:
    columns: dict[str, int]  # headers, and their shares of the width
    row: Callable[[Record], Sequence[str | Text]]


def check_target(path: Path | None, may_exist: bool, remedy: str = "--overwrite") -> None:
    """Refuse a file to write before any work is done."""
    if path is None:
        return
    if path.is_dir():
        raise DataError(f"{path} is a folder")
    if not path.absolute().parent.is_dir():
        raise DataError(f"there is no folder {path.parent}")
    if path.is_file() and not may_exist:
        raise DataError(f"{path} exists; add {remedy}, or choose another name")


class Output:
    def __init__(
        self, path: Path | None, format: Format | None, resume: bool, overwrite: bool
    ) -> None:
        self.path, self.resume, self.overwrite = path, resume, overwrite
        self.format = format or (Format.JSONL if path else Format.TABLE)
        if resume and overwrite:
            raise DataError("--resume and --overwrite contradict each other")
        if resume and (path is None or self.format != Format.JSONL):
            raise DataError("--resume needs a JSON Lines file to go on with, named by -o")
        check_target(path, resume or overwrite, "--resume or --overwrite")

    def check_page(self, html: Path | None) -> None:
        """A run that is resumed writes its review page anew."""
        if html and self.path and html.resolve() == self.path.resolve():
            raise DataError("-o and --html name the same file")
        is_resuming = self.resume and self.path is not None and self.path.exists()
        check_target(html, self.overwrite or is_resuming)

    def earlier(self, key: str, is_finished: Callable[[Record], bool]) -> Iterator[Record]:
        """The finished records of the run to resume. Once they are read, the rest are taken out."""
        if not (self.resume and self.path and self.path.exists()):
            return
        with atomic(self.path.resolve()) as scratch:
            with self.path.open("rb") as lines, scratch.open("wb") as kept:
                for number, line in enumerate(lines, 1):
                    record = _parse(line, key, f"{self.path}:{number}")
                    if record is not None and is_finished(record):
                        kept.write(line.rstrip() + b"\n")
                        yield record

    @contextmanager
    def writing(
        self, layout: TableLayout, live: bool = False
    ) -> Iterator[Callable[[Record], None]]:
        mode = "a" if self.resume else "w"
        opened = self.path and self.path.open(mode, encoding="utf-8", errors="backslashreplace")
        with opened or nullcontext() as file:
            if self.format == Format.JSONL:
                yield lambda record: print(json_line(record), file=file, flush=True)
            else:
                with _table(layout, file, 1 if live else _TABLE_ROWS) as write:
                    yield write


def json_line(record: Record) -> str:
    # JSON allows these raw, but many readers split lines at them.
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(record, ensure_ascii=False).translate(breaks)


def write_whole(path: Path, text: str) -> None:
    with atomic(Path(os.path.realpath(path))) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def _parse(line: bytes, key: str, place: str) -> Record | None:
    """None for a blank line, or for the last one if a kill cut it short."""
    try:
        record = json.loads(line)
    except ValueError:
        record, opening = None, f'{{"{key}"'.encode()
        was_cut = not line.endswith(b"\n") and line[: len(opening)] == opening[: len(line)]
        if was_cut or not line.strip():
            return None
    if not isinstance(record, dict) or not isinstance(record.get(key), str):
        raise DataError(f"{place}: this command did not write that line, so it cannot resume")
    return record


@contextmanager
def _table(
    layout: TableLayout, file: IO[str] | None, size: int
) -> Iterator[Callable[[Record], None]]:
    rows: list[Sequence[str | Text]] = []
    is_first = True

    def flush() -> None:
        nonlocal is_first
        if rows:
            print_table(list(layout.columns), rows, file, list(layout.columns.values()), is_first)
            rows.clear()
            is_first = False

    def write(record: Record) -> None:
        rows.append(layout.row(record))
        if len(rows) >= size:
            flush()

    yield write
    flush()
