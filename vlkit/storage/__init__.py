"""Where vlkit keeps its cache, and how it writes files so that a kill leaves none half done."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from platformdirs import user_cache_path

from vlkit.errors import explain

RANDOM_NAME = "[0-9a-f]" * 32  # as a glob
SCRATCH_FILES = f".{RANDOM_NAME}.partial"


def cache_folder() -> Path:
    return Path(os.environ.get("VLKIT_CACHE") or user_cache_path("vlkit"))


def companion(path: Path, suffix: str) -> Path:
    """A hidden file beside `path`, the same by whichever link that is named."""
    real = Path(os.path.realpath(path))
    return real.with_name(f".{real.name}.{suffix}")


def is_stream(path: Path) -> bool:
    """True for a pipe or a device, which is written to and never replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def naming_errors(target: Path, scratch: Path | None = None) -> Iterator[None]:
    """A failed write names no file, or a scratch file that the user has never heard of."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename) == str(scratch)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise


def explain_with_path(error: OSError) -> str:
    return f"{error.filename}: {explain(error)}" if error.filename else explain(error)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file, which becomes `target` if the block succeeds."""
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    with naming_errors(target, scratch):
        try:
            # A file that its owner made private stays so, also while it is being written.
            mode = stat.S_IMODE(target.stat().st_mode) if target.is_file() else None
            if mode is not None:
                scratch.touch(0o600)
            yield scratch
            if mode is not None:
                scratch.chmod(mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def atomic_through_links(target: Path) -> AbstractContextManager[Path]:
    """For a file that a user names. Not for models: the Hub's cache links them to shared files."""
    return nullcontext(target) if is_stream(target) else atomic(Path(os.path.realpath(target)))
