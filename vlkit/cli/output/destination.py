"""Writing results as they come, without ever harming a file that is already there."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any, NamedTuple

import typer
from rich.text import Text

from vlkit import __version__
from vlkit.cli.output.ledger import Ledger
from vlkit.cli.output.record_formats import Record, RecordFormat, Unfamiliar
from vlkit.cli.output.terminal import harmless, print_table
from vlkit.errors import DataError
from vlkit.storage import atomic_through_links, is_stream, naming_errors
from vlkit.storage.fingerprint import Fingerprint, difference, files_of, fingerprint, ledger_of
from vlkit.storage.guard import Guard

OutputOption = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")]
HtmlOption = Annotated[Path | None, typer.Option(help="Also write a self-contained review page.")]
ResumeOption = Annotated[bool, typer.Option("--resume", help="Go on with an unfinished -o file.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]

_TABLE_ROWS = 16
_PAGE_MARK = b'<meta name="generator" content="vlkit">'
# A kill can cut a character in two, so bytes pass through as they are.
_AS_IT_IS: dict[str, Any] = {"errors": "surrogateescape", "newline": ""}


@dataclass(frozen=True)
class TableLayout:
    columns: dict[str, int]  # headers, and their shares of the width
    row: Callable[[Record], Sequence[str | Text]]


def check_intent(resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise DataError("--resume and --overwrite contradict each other")


def unless(is_allowed: bool, remedy: str = "--overwrite") -> Callable[[Path], str | None]:
    """The guard's refusal of a file that exists."""
    return lambda path: None if is_allowed else f"exists; add {remedy}, or choose another name"


def opening_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**16)


class CannotResume(Exception):
    def __init__(self, cause: str, remedy: str = "name another -o") -> None:
        super().__init__(f"{cause}; {remedy}, or start anew with --overwrite")


class Row(NamedTuple):
    """An entry of the run to resume."""

    entry: str
    record: Record
    name: str  # in the ledger
    source: Record  # what the ledger says it was made from


class Output:
    def __init__(
        self, path: Path | None, format: RecordFormat | None, resume: bool, overwrite: bool
    ) -> None:
        """With no `format`, it is a table."""
        self.path, self.format, self.resume, self.overwrite = path, format, resume, overwrite
        check_intent(resume, overwrite)
        is_resumable = path and format and not is_stream(path)
        if resume and not is_resumable:
            raise DataError("--resume needs a file to go on with, named by -o, and not a table")
        self.ledger = Ledger(path) if path and is_resumable else None
        self.guard, self.is_resuming = Guard(), False
        self._parts: dict[str, Any] = {"vlkit's version": __version__}
        self._entries = 0

    def depends_on(self, parts: Mapping[str, Any]) -> None:
        """What decides every result. A `Path` counts by its content, and is never written to."""
        self._parts |= parts
        self.guard.reads(files_of(parts))

    def claim(self, html: Path | None) -> None:
        """Refuse or lock the files to write, before any work. Closing `guard` frees them."""
        if self.path:
            refusal = unless(self.resume or self.overwrite, "--resume or --overwrite")
            self.guard.claim(self.path, refusal, lambda path: self.is_own())
            self.is_resuming = self.resume and self.path.exists()
        if html:
            self.guard.claim(html, self._page_refusal, _is_page)

    def is_own(self) -> bool:
        """Whether the file holds earlier results. A ledger alone may have outlived them."""
        if not (self.ledger and self.ledger.path.exists()):
            return False
        try:
            next(self.entries(), None)
        except DataError, OSError:
            return False
        return True

    def _page_refusal(self, path: Path) -> str | None:
        """A run that is resumed writes its review page anew."""
        if self.is_resuming:
            return None if _is_page(path) else "is not a page that vlkit wrote; choose another name"
        return unless(self.overwrite)(path)

    def keep(
        self, name_of: Callable[[Record], str | None], review: Callable[[Row], Row | None]
    ) -> None:
        """Leave in the file to resume what `review` returns. If it refuses, nothing changes.

        `name_of` gives a record's name in the ledger, or None for one that is to be tried again.
        """
        if not (self.is_resuming and self.path and (ledger := self.ledger)):
            return
        ledger.read()
        now, sources = fingerprint(self._parts), {}
        objection = _objection(ledger.fingerprint, now)
        try:
            with self._rewriting() as write:
                for entry, record in self.entries():
                    if (name := name_of(record)) is None:
                        continue
                    if objection:
                        raise CannotResume(objection)
                    if name not in ledger.sources:
                        cause = f"there is no record of what its row for {name} was made from"
                        raise CannotResume(cause, "delete that row")
                    if row := review(Row(entry, record, name, ledger.sources[name])):
                        sources[row.name] = row.source
                        write(row.entry)
                ledger.sources |= sources  # true of both files, whenever a kill comes
                ledger.rewrite(now)
        except CannotResume as refusal:
            raise DataError(f"cannot resume {self.path}: {refusal}") from None
        ledger.sources = {}

    def entries(self) -> Iterator[tuple[str, Record]]:
        assert self.path and self.format
        with self.path.open(encoding="utf-8-sig", **_AS_IT_IS) as lines:
            try:
                yield from self.format.read(lines)
            except Unfamiliar as line:
                cause = "this command did not write that line, so it cannot resume"
                raise DataError(f"{self.path}:{line}: {cause}") from None

    def put_in_order(self, name_of: Callable[[Record], str], names: Iterable[str]) -> None:
        """Move the rows that a resumed run added late to where an unbroken run has them."""
        if not (self.is_resuming and self.format):
            return
        ranks = {name: rank for rank, name in enumerate(names)}
        found = [ranks.get(name_of(record)) for _, record in self.entries()]
        places = [place for place, rank in enumerate(found) if rank is not None]
        ordered = sorted(places, key=lambda place: found[place] or 0)
        if ordered != places:
            entries = [entry for entry, _ in self.entries()]
            moves = dict(zip(places, ordered, strict=True))
            with self._rewriting(self.format.closing) as write:
                for place in range(len(entries)):
                    write(entries[moves.get(place, place)])

    @contextmanager
    def _rewriting(self, closing: str = "") -> Iterator[Callable[[str], object]]:
        assert self.path and self.format
        self._entries = 0
        with (
            atomic_through_links(self.path) as scratch,
            scratch.open("w", encoding="utf-8", **_AS_IT_IS) as file,
        ):
            file.write(self.format.opening)
            yield lambda entry: file.write(self._separated(entry))
            file.write(closing)

    def _separated(self, entry: str) -> str:
        self._entries += 1
        return self.format.separator + entry if self.format and self._entries > 1 else entry

    @contextmanager
    def writing(
        self, layout: TableLayout, live: bool = False
    ) -> Iterator[Callable[[Record], None]]:
        with ExitStack() as stack:
            file, format = self._open(stack, live), self.format
            if format is None:
                yield stack.enter_context(_table(layout, file, 1 if live else _TABLE_ROWS))
                return
            on_screen = (file or sys.stdout).isatty()  # in a file, a name must stay exact

            def write(record: Record) -> None:
                if entry := format.entry(record):
                    entry = harmless(entry[:-1]) + "\n" if on_screen else entry
                    print(self._separated(entry), end="", file=file, flush=True)

            print("" if self.is_resuming else format.opening, end="", file=file, flush=True)
            yield write
            print(format.closing, end="", file=file, flush=True)

    def _open(self, stack: ExitStack, live: bool) -> IO[str] | None:
        if self.path is None:
            return None
        is_new = not (self.is_resuming or is_stream(self.path))
        now = fingerprint(self._parts) if is_new and self.ledger and not live else None
        stack.enter_context(naming_errors(self.path))
        mode = "a" if self.is_resuming else "w"
        file = self.path.open(mode, encoding="utf-8", errors="backslashreplace")
        stack.enter_context(file)
        # The old rows are gone by now, so none can pass for this run's.
        if now and self.ledger:
            self.ledger.rewrite(now)
        elif is_new:
            ledger_of(self.path).unlink(missing_ok=True)
        return file


def _objection(before: Fingerprint | None, now: Fingerprint) -> str | None:
    if before is None:
        return (
            "there is no record of the input, model and options that made it (vlkit 0.5.0 and "
            "older kept none, and a copy needs the hidden .vlkit file beside it)"
        )
    return difference(before, now)


def _is_page(path: Path) -> bool:
    return _PAGE_MARK in opening_of(path)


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
