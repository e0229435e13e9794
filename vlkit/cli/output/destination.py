"""Writing results as they come, without ever harming a file that is already there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from rich.text import Text

from vlkit.cli.output.record_formats import Record, RecordFormat, Unfamiliar
from vlkit.cli.output.terminal import print_table
from vlkit.errors import DataError
from vlkit.storage import atomic_through_links

OutputOption = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")]
HtmlOption = Annotated[Path | None, typer.Option(help="Also write a self-contained review page.")]
ResumeOption = Annotated[bool, typer.Option("--resume", help="Go on with an unfinished -o file.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]

_TABLE_ROWS = 16


@dataclass(frozen=True)
class TableLayout:
    columns: dict[str, int]  # headers, and their shares of the width
    row: Callable[[Record], Sequence[str | Text]]


def check_intent(resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise DataError("--resume and --overwrite contradict each other")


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
        self, path: Path | None, format: RecordFormat | None, resume: bool, overwrite: bool
    ) -> None:
        """With no `format`, it is a table."""
        self.path, self.format, self.overwrite = path, format, overwrite
        check_intent(resume, overwrite)
        if resume and (path is None or format is None):
            raise DataError("--resume needs a file to go on with, named by -o, and not a table")
        check_target(path, resume or overwrite, "--resume or --overwrite")
        self.is_resuming = resume and path is not None and path.exists()
        self._entries = 0

    def check_page(self, html: Path | None) -> None:
        """A run that is resumed writes its review page anew."""
        if html and self.path and html.resolve() == self.path.resolve():
            raise DataError("-o and --html name the same file")
        check_target(html, self.overwrite or self.is_resuming)

    def earlier(self, is_finished: Callable[[Record], bool]) -> Iterator[Record]:
        """The finished records of the run to resume. Once they are read, the rest are taken out."""
        if not (self.is_resuming and self.path and self.format):
            return
        # A kill can cut a character in two, so bytes pass through as they are.
        text: dict[str, Any] = {"errors": "surrogateescape", "newline": ""}
        with (
            atomic_through_links(self.path) as scratch,
            self.path.open(encoding="utf-8-sig", **text) as lines,
            scratch.open("w", encoding="utf-8", **text) as kept,
        ):
            kept.write(self.format.opening)
            try:
                for entry, record in self.format.read(lines):
                    if is_finished(record):
                        kept.write(self._separated(entry))
                        yield record
            except Unfamiliar as line:
                cause = "this command did not write that line, so it cannot resume"
                raise DataError(f"{self.path}:{line}: {cause}") from None

    def _separated(self, entry: str) -> str:
        self._entries += 1
        return self.format.separator + entry if self.format and self._entries > 1 else entry

    @contextmanager
    def writing(
        self, layout: TableLayout, live: bool = False
    ) -> Iterator[Callable[[Record], None]]:
        mode, format = "a" if self.is_resuming else "w", self.format
        opened = self.path and self.path.open(mode, encoding="utf-8", errors="backslashreplace")
        with opened or nullcontext() as file:
            if format is None:
                with _table(layout, file, 1 if live else _TABLE_ROWS) as write_row:
                    yield write_row
                return

            def write(record: Record) -> None:
                if entry := format.entry(record):
                    print(self._separated(entry), end="", file=file, flush=True)

            print("" if self.is_resuming else format.opening, end="", file=file, flush=True)
            yield write
            print(format.closing, end="", file=file, flush=True)


def write_whole(path: Path, text: str) -> None:
    with atomic_through_links(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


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
