"""Where vlkit keeps its cache, and how it writes files so that a kill leaves none half done."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("VLKIT_CACHE") or user_cache_path("vlkit"))


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file, which becomes `target` if the block succeeds."""
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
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
    return atomic(Path(os.path.realpath(target)))
