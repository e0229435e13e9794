"""The request reader's training text. recipes/reader/MARKUP.md describes the format."""

import re
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from vlkit.data.text_files import numbered_lines, read_text
from vlkit.errors import DataError, explain
from vlkit.resolution.requests.request import ROLES, Part

_PHRASE = re.compile(r"\{(\w+) ([^{}]+)\}")
_PART = re.compile(r"\[(\w+)(?:\.(\w+))? ([^][]+)\]")
_MARK = re.compile(r"[][{}]")


class Piece(NamedTuple):
    """A stretch of a turn whose words all have the same tags."""

    text: str
    role: str | None = None
    opens: bool = False  # it is the first of its phrase
    part: Part | None = None


class MarkedTurn(NamedTuple):
    before: str | None  # None where the line before does not matter
    pieces: list[Piece]
    trade: str

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


def read_marked_turns(path: Path) -> list[MarkedTurn]:
    turns, trade = [], ""
    for number, line in numbered_lines(read_text(path)):
        if line.startswith("# "):
            trade = line[2:].strip()
            continue
        before, _, marked = line.strip().rpartition(" >> ")
        try:
            turns.append(MarkedTurn(before or None, list(pieces_of(marked)), trade))
        except ValidationError as error:
            raise DataError(f"{path}:{number}: {explain(error)}") from error
        roles = {piece.role for piece in turns[-1].pieces} - {None, *ROLES}
        if roles or _MARK.search(before + turns[-1].text):
            raise DataError(f"{path}:{number}: a role is unknown, or a bracket is out of place")
    return turns


def pieces_of(marked: str) -> Iterator[Piece]:
    stretches = _PHRASE.split(marked)
    yield Piece(stretches[0])
    for role, inside, after in batched(stretches[1:], 3, strict=True):
        first, *rest = _PART.split(inside)
        own: list[tuple[str, Part | None]] = [(first, None)]
        for kind, dimension, text, between in batched(rest, 4, strict=True):
            own += [(text, Part(kind=kind, text=text, dimension=dimension or "other"))]
            own += [(between, None)]
        for at, (text, part) in enumerate(piece for piece in own if piece[0]):
            yield Piece(text, role, at == 0, part)
        yield Piece(after)
