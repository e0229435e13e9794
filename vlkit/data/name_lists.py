"""Lists of names for a captioner's lexicon: a user's own, and the fuller form that recipes use."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vlkit.data.text_files import read_text
from vlkit.errors import DataError
from vlkit.text.cleaning import words_of

MAX_NAMES, MAX_CHARACTERS = 100_000, 200


class Name(NamedTuple):
    text: str  # as captions spell it
    looks: tuple[str, ...]  # the phrases that pictures are matched against
    cover: str | None = None  # the word for it and its look-alikes: "dog" for "beagle"
    is_everyday: bool = True


def parse_names(lines: Iterable[str], source: object = "names") -> list[Name]:
    """A name a line, which may go on with other words for it: "Luna = a grey husky"."""
    names = []
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise DataError(f"{source}:{number}: a name is text, not {type(line).__name__}")
        if line.strip():
            names.append(_name(line, f"{source}:{number}"))
        if len(names) > MAX_NAMES:
            raise DataError(f"{source}: the limit is {MAX_NAMES:,} names")
    return _merged(names)


def read_names(path: Path) -> list[Name]:
    return _some(parse_names(read_text(path).split("\n"), path), path)


def read_lexicon(path: Path) -> list[Name]:
    """A group a line: "dog: *beagle, Labrador=black Lab". "-" is no cover, and "*" is everyday."""
    names = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip() or line.startswith("#"):
            continue
        head, colon, members = line.partition(":")
        if not colon:
            raise DataError(f"{path}:{number}: expected 'cover: name, name', or '-: name, name'")
        cover = None if head.strip() == "-" else _name(head, f"{path}:{number}")
        for member in filter(None, map(str.strip, members.split(","))):
            name = _name(member.lstrip("*"), f"{path}:{number}")
            names.append(name._replace(cover=cover and cover.text, is_everyday=member[0] == "*"))
        names += [cover] if cover else []
    return _some(_merged(names), path)


def _some(names: list[Name], path: Path) -> list[Name]:
    if not names:
        raise DataError(f"{path}: there are no names in it")
    return names


def _name(entry: str, place: str) -> Name:
    phrases = [" ".join(phrase.split()) for phrase in entry.split("=")]
    if not all(map(words_of, phrases)):
        raise DataError(f"{place}: expected a name, or 'name = other words for it'")
    if controls := [c for c in "".join(phrases) if unicodedata.category(c) == "Cc"]:
        raise DataError(f"{place}: a name cannot hold the control character {controls[0]!r}")
    if max(map(len, phrases)) > MAX_CHARACTERS:
        raise DataError(
            f"{place}: a name has at most {MAX_CHARACTERS} characters; put one on a line"
        )
    return Name(phrases[0], tuple(dict.fromkeys(phrases)))


def _merged(names: list[Name]) -> list[Name]:
    known: dict[str, Name] = {}
    for name in names:
        first = known.setdefault(name.text.lower(), name)
        looks = tuple(dict.fromkeys([*first.looks, *name.looks]))
        is_everyday = first.is_everyday or name.is_everyday
        known[name.text.lower()] = Name(first.text, looks, first.cover or name.cover, is_everyday)
    return list(known.values())
