"""What the server keeps on disk: one SQLite file, with each chat's history in parts."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from vlkit.errors import DataError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"vlkt")
_PAGE = 1024

# `secure_delete` wipes a deleted row, but not the copies left from when SQLite moved it between
# pages. Only a row's first page ever moves, so `padding` fills that, and text lies beyond it.
_SCHEMA = f"""
BEGIN;
CREATE TABLE parts (
    number INTEGER PRIMARY KEY,
    chat TEXT NOT NULL,
    padding BLOB DEFAULT (zeroblob({_PAGE})),
    history TEXT NOT NULL
);
CREATE INDEX parts_by_chat ON parts (chat);
CREATE TABLE receipts (
    chat TEXT NOT NULL,
    key TEXT NOT NULL,
    request TEXT NOT NULL,
    padding BLOB DEFAULT (zeroblob({_PAGE})),
    reply TEXT NOT NULL,
    UNIQUE (chat, key)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Receipt(NamedTuple):
    """Of a request with an idempotency key. That and the request are kept as digests."""

    key: str
    request: str
    reply: str


class State(ExitStack):
    """A change is on disk when its method returns. For one thread at a time."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        file = folder / "chats.sqlite"
        with ExitStack() as opened:
            try:  # the system frees the lock of a server that is killed
                opened.enter_context(FileLock(folder / "lock", blocking=False, thread_local=False))
                file.touch(0o600)
                connection = sqlite3.connect(file, check_same_thread=False)
                self._database = opened.enter_context(closing(connection))
                self._prepare(file)
            except Timeout as error:
                cause = f"another server is using {folder}; give this one its own --state"
                raise DataError(cause) from error
            except sqlite3.DatabaseError as error:
                raise DataError(f"cannot use {file}: {error}") from error
            self.push(opened.pop_all())

    def _prepare(self, file: Path) -> None:
        if self._pragma("schema_version") == 0:
            self._pragma(f"page_size = {_PAGE}")
            self._database.executescript(_SCHEMA)
        if self._pragma("application_id") != _APPLICATION_ID:
            raise DataError(f"{file} is not the state of a vlkit server")
        if (version := self._pragma("user_version")) != FORMAT_VERSION:
            raise DataError(
                f"{file} has state format {version}, and this vlkit reads {FORMAT_VERSION}: "
                "upgrade vlkit"
            )
        for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            self._pragma(setting)
        self._empty_log()  # in case the last server was killed as it deleted a chat

    def parts(self, chat: str) -> list[str]:
        query = "SELECT history FROM parts WHERE chat = ? ORDER BY number"
        return [history for (history,) in self._database.execute(query, [chat])]

    def receipt(self, chat: str, key: str) -> Receipt | None:
        query = "SELECT key, request, reply FROM receipts WHERE chat = ? AND key = ?"
        row = self._database.execute(query, [chat, key]).fetchone()
        return Receipt(*row) if row else None

    def add(
        self, chat: str, part: str, receipt: Receipt | None = None, *, is_whole: bool = False
    ) -> None:
        """Store a part and its receipt, or neither. A whole history replaces the earlier parts."""
        with self._database as database:
            if is_whole:
                database.execute("DELETE FROM parts WHERE chat = ?", [chat])
            database.execute("INSERT INTO parts (chat, history) VALUES (?, ?)", [chat, part])
            if receipt:
                query = "INSERT INTO receipts (chat, key, request, reply) VALUES (?, ?, ?, ?)"
                database.execute(query, [chat, *receipt])

    def delete(self, chat: str) -> bool:
        """Leaves nothing of its text in any file. False if there was no such chat."""
        with self._database as database:
            database.execute("DELETE FROM receipts WHERE chat = ?", [chat])
            found = database.execute("DELETE FROM parts WHERE chat = ?", [chat]).rowcount > 0
        if not self._empty_log():
            raise sqlite3.OperationalError("another program is reading it")
        return found

    def _empty_log(self) -> bool:
        """The write-ahead log holds pages as they were before. False if a reader still needs it."""
        return not self._pragma("wal_checkpoint(TRUNCATE)")

    def _pragma(self, statement: str) -> object:
        rows = self._database.execute(f"PRAGMA {statement}").fetchall()
        return rows[0][0] if rows else None
