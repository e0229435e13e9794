"""Messages, progress and tables. Results go to standard output, and the rest to standard error."""

import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text
lazy from PIL import Image

SOME_FAILED, NOTHING_DONE = 1, 2
MAX_PIXELS = 2**28  # above a 200-megapixel phone photo, which Pillow's own limit refuses

Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps; the best by default.")]

messages = Console(stderr=True, highlight=False)
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str, escape: Callable[[str], str] = ascii) -> str:
    """With an escape in the place of each character that a terminal would obey."""
    return _CONTROLS.sub(lambda found: escape(found[0])[1:-1], text)


def plain(text: str, style: str = "") -> Text:
    """Users' text with no markup read into it, and nothing that a terminal would obey."""
    return Text(harmless(text), style=style)


def say(text: str, style: str = "") -> None:
    messages.print(plain(text, style), soft_wrap=True)


def fail(text: str) -> None:
    say(f"error: {text}", "red")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "")


def show_logs() -> None:
    logger = logging.getLogger("vlkit")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)


def allow_large_images() -> None:
    """Pillow's guard is global, so only the command line, which owns its process, moves it."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice this
    warnings.filterwarnings("ignore", module="PIL")


@dataclass
class Tally:
    done: int = 0
    failed: int = 0

    def failure(self, cause: str) -> None:
        self.failed += 1
        fail(cause)

    def exit(self) -> None:
        if self.failed:
            raise typer.Exit(SOME_FAILED if self.done else NOTHING_DONE)


def progress_bars() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    return Progress(
        *columns,
        TimeRemainingColumn(),
        console=messages,
        transient=True,
        disable=not messages.is_terminal,
        redirect_stdout=sys.stdout.isatty(),  # results then scroll above the bar
    )


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    with progress_bars() as bars:
        task = bars.add_task(label, total=total)
        yield lambda count: bars.advance(task, count)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    file: IO[str] | None = None,
    ratios: Sequence[int] | None = None,
    show_header: bool = True,
) -> None:
    """With `ratios`, columns have fixed widths, so a long table can be printed a part at a time."""
    table = Table(
        box=box.SIMPLE_HEAD, expand=bool(ratios), show_header=show_header, show_edge=False
    )
    for index, header in enumerate(headers):
        table.add_column(plain(header), ratio=ratios[index] if ratios else None, overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    on_screen = file is None and sys.stdout.isatty()
    console = Console(force_terminal=on_screen, width=None if on_screen else 160)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(map(str.rstrip, capture.get().splitlines())), file=file, flush=True)
