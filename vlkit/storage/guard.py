"""The one place that decides whether a command may write a path."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

lazy from filelock import FileLock, Timeout

from vlkit.errors import DataError, explain
from vlkit.storage import companion, is_stream

STANDARD_INPUT = 0

Listing = Callable[[], Iterable[str]]  # of files, which may take a pass over a whole table
Input = str | Path | int | Listing  # a file, a folder that is read as a whole, or a descriptor
_Identity = tuple[int, int]  # the same by any path or link
_Outputs = dict[_Identity, tuple[Path, bool]]  # each with whether an earlier run wrote it


class Guard(ExitStack):
    """Knows what a command reads and writes, told in any order, and holds its locks."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs: list[Input] = []
        self._existing: _Outputs = {}
        self._claimed: set[str] = set()

    def reads(self, inputs: Iterable[Input | None]) -> None:
        new = [source for source in inputs if source is not None]
        self._inputs += new
        _refuse_overlap(new, self._existing)

    def writes(self, paths: Iterable[Path], refusal: Callable[[Path], str | None]) -> None:
        """Allow files that need no lock. `refusal` says why one that exists must stay."""
        self._allow(list(paths), refusal, lambda path: False)

    def claim(
        self, path: Path, refusal: Callable[[Path], str | None], is_own: Callable[[Path], bool]
    ) -> None:
        """Allow and lock a file that the user named.

        `is_own` knows this command's earlier output, which is no part of a folder that it reads.
        """
        if path.is_dir():
            raise DataError(f"{path} is a folder")
        if is_stream(path):
            return
        real = os.path.realpath(path)
        if not os.path.isdir(os.path.dirname(real)):
            raise DataError(f"there is no folder {os.path.dirname(real)}")
        if real not in self._claimed:
            self.lock(path, str(path))
        self._allow([path], refusal, is_own)
        self._claimed.add(real)

    def lock(self, path: Path, name: str) -> None:
        """The system frees the lock of a run that is killed. Taking it shows that we can write."""
        file = companion(path, "lock")
        try:
            self.enter_context(FileLock(file, blocking=False, thread_local=False))
        except Timeout as error:
            raise DataError(f"another run is writing {name}") from error
        except OSError as error:
            raise DataError(f"cannot write {name}: {explain(error)}") from error
        self.callback(_remove, file)  # while it is held: filelock gives up a file that is gone

    def _allow(
        self,
        paths: list[Path],
        refusal: Callable[[Path], str | None],
        is_own: Callable[[Path], bool],
    ) -> None:
        existing: _Outputs = {}
        for path in paths:
            identity = _identity(path)
            is_linked = identity in self._existing and self._existing[identity][0] != path
            if is_linked or (self._claimed and os.path.realpath(path) in self._claimed):
                raise DataError(f"two outputs name the same file, {path}")
            if identity:
                existing[identity] = path, is_own(path)
        _refuse_overlap(self._inputs, existing)
        for path in paths:
            if os.path.exists(path) and (cause := refusal(path)):
                raise DataError(f"{path} {cause}")
        self._existing |= existing


def _refuse_overlap(inputs: Iterable[Input], outputs: _Outputs) -> None:
    for source in inputs if outputs else []:
        if callable(source):
            if foreign := {key: own for key, own in outputs.items() if not own[1]}:
                _refuse_overlap((own for own in source() if os.path.isfile(own)), foreign)
            continue
        is_folder = os.path.isdir(source)
        for identity in map(_identity, _files_under(str(source)) if is_folder else [source]):
            if identity is None or identity not in outputs:
                continue
            path, is_own = outputs[identity]
            if not is_folder:
                raise DataError(f"{path} is also an input; write somewhere else")
            if not is_own:
                raise DataError(f"{path} is part of the input {source}; write somewhere else")


def _files_under(folder: str) -> Iterator[str]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a symlink loop
            folders.clear()
            continue
        seen.add(real)
        yield from (os.path.join(parent, name) for name in names)


def _identity(source: str | Path | int) -> _Identity | None:
    """None for anything but a regular file."""
    try:
        info = os.stat(source)
    except OSError, ValueError:
        return None
    return (info.st_dev, info.st_ino) if stat.S_ISREG(info.st_mode) else None


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is open
        path.unlink()
