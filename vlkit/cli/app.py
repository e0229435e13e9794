"""`vlkit`. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from vlkit import __version__
from vlkit.cli import caption, evaluate, features, resolve, serve, train
from vlkit.cli.output.terminal import NOTHING_DONE, fail, show_logs
from vlkit.errors import VlkitError
from vlkit.storage import explain_with_path

app = typer.Typer(
    help="Caption photos, and tell which image a chat is talking about.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(caption.caption)
app.command()(resolve.resolve)
app.command()(serve.serve)
app.add_typer(evaluate.app, name="evaluate")
app.command()(features.features)
app.add_typer(train.app, name="train")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"vlkit {__version__}")
        raise typer.Exit


@app.callback()
def _prepare(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    show_logs()


def main() -> None:
    # Loading torch and the tokenizers makes millions of objects that all stay. Searching them for
    # garbage, time and again and once more at the end, takes a quarter of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    # Triton, which comes with torch for CUDA, would list the objects that are left as leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="vlkit")  # typer itself ends quietly when a pipe closes
    except VlkitError as error:
        fail(str(error))
        sys.exit(NOTHING_DONE)
    except OSError as error:
        fail(explain_with_path(error))
        # Python would try the same write again as it exits, and report it a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(NOTHING_DONE)
