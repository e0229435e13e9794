"""Reading text and JSON, with errors that give the file and line."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import webencodings

from vlkit.errors import DataError, explain

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_BLANK = re.compile(r"\s*")
_UNDECODED = "\ud800"  # half a character, which no decoded text holds
codecs.register_error("vlkit.mark", lambda error: (_UNDECODED, error.end))  # type: ignore[attr-defined]


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a BOM, with any line ending, and gzipped if the name says so."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            return decode_text(file, path)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: {explain(error)}") from error


def decode_text(file: Any, source: str | Path) -> str:
    try:
        text, _ = webencodings.decode(file.read(), "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise DataError(f"{source}: not UTF-8 text; save it as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_lines(stream: Any) -> Iterator[str | None]:
    """Each line as soon as it has come, stripped. None for one that cannot be decoded."""
    first = stream.readline()  # the library's own stream would wait for three bytes
    _, encoding = webencodings.decode(first, "utf-8")
    chunks, parts = chain([first], iter(stream.read1, b"")), list[str]()

    def line() -> str | None:
        text = "".join(parts)
        return None if _UNDECODED in text else text.removeprefix("\ufeff").strip()

    for text in codecs.iterdecode(chunks, encoding.name, "vlkit.mark"):
        *ends, rest = text.split("\n")
        for end in ends:
            parts.append(end)
            yield line()
            parts.clear()
        parts.append(rest)
    if any(parts):
        yield line()


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank. Unlike `splitlines`, this keeps a U+2028 within its line."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def parse_json(text: str, source: str | Path, first_line: int = 1) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line it starts on: this reads JSON and JSON Lines alike."""
    decoder, end, line = json.JSONDecoder(), 0, first_line
    counted = 0
    while (start := _BLANK.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that is cut short is only noticed on the next one.
            noticed = line + text[start : error.pos].rstrip().count("\n")
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise DataError(f"{source}:{noticed}: broken JSON: {cause}") from error
        except (RecursionError, ValueError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise DataError(f"{source}:{line}: broken JSON: {cause}") from error
        yield line, value


def suffix_of(path: Path) -> str:
    """The lower-case suffix that names the format, under any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
