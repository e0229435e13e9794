"""Dialogue records. Offsets count code points, and `end` is exclusive."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from vlkit.data.image_fields import Fields, split_fields
from vlkit.errors import DataError

MAX_TURN_LENGTH = 100_000  # characters
MAX_TURNS = 1_000_000
MAX_CANDIDATES = 100_000


class LenientModel(BaseModel):
    """Chat logs carry keys of their own, such as time stamps, so unknown keys are passed over."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class Mention(LenientModel):
    start: int
    end: int
    # Gold labels, for training and scoring only.
    referents: list[str] | None = None
    description: str | None = None
    silent: bool = False  # informs later answers, but gets none of its own


class Turn(LenientModel):
    text: str
    speaker: str | None = None
    round: str | None = None
    candidates: list[str] | None = None  # None: all images are in play
    mentions: list[Mention] | None = None  # None: not known
    partial: bool = False  # there may be more than `mentions`; those are found, and are silent
    shown: list[list[str | None]] | None = None  # the screen from now on; None is an empty place
    about: list[str] | None = None  # the pictures that the app knows the turn to be about

    @field_validator("shown", mode="before")
    @classmethod
    def _in_rows(cls, shown: Any) -> Any:
        is_flat = isinstance(shown, list | tuple) and not any(
            isinstance(row, list | tuple) for row in shown
        )
        return [shown] if is_flat else shown

    @field_validator("about", mode="before")
    @classmethod
    def _listed(cls, about: Any) -> Any:
        return [about] if isinstance(about, str) else about

    @field_validator("text", mode="before")
    @classmethod
    def _whole_characters(cls, text: Any) -> Any:
        """An export that cuts a message in the middle of an emoji leaves half a character."""
        return re.sub("[\ud800-\udfff]", "\ufffd", text) if isinstance(text, str) else text

    @model_validator(mode="after")
    def _spans_fit(self) -> Self:
        if len(self.text) > MAX_TURN_LENGTH:
            raise ValueError(f"the message is over the limit of {MAX_TURN_LENGTH:,} characters")
        for mention in self.mentions or []:
            span = f"the span {mention.start}:{mention.end}"
            if not 0 <= mention.start <= mention.end <= len(self.text):
                raise ValueError(f"{span} is outside its text of {len(self.text)} characters")
            if not self.words_at(mention).strip():
                raise ValueError(f"{span} is empty")
        return self

    def words_at(self, mention: Mention) -> str:
        return self.text[mention.start : mention.end]

    @property
    def tells_of_screen(self) -> bool:
        return self.shown is not None or self.about is not None

    def named_images(self) -> Iterator[tuple[str, str]]:
        """Each image that it names, after the key that does."""
        shown = [name for row in self.shown or [] for name in row if name is not None]
        named = {"candidates": self.candidates, "shown": shown, "about": self.about}
        return ((key, name) for key, names in named.items() for name in names or [])

    def keeping_images(self, kept: Container[str]) -> Self:
        """On the screen the others leave gaps, so that the rest keep their places."""
        changes: dict[str, Any] = {
            key: [name for name in names if name in kept]
            for key in ("candidates", "about")
            if (names := getattr(self, key))
        }
        if self.shown:
            changes["shown"] = [[n if n in kept else None for n in row] for row in self.shown]
        return self.model_copy(update=changes)


class Dialogue(LenientModel):
    turns: list[Turn]
    id: str = ""
    topic: str | None = None
    images: dict[str, Path] = {}
    image_fields: dict[str, Fields] = {}  # by image

    @model_validator(mode="before")
    @classmethod
    def _fields_apart(cls, record: Any) -> Any:
        if not (isinstance(record, dict) and isinstance(record.get("images"), dict)):
            return record
        images, fields = split_fields(record["images"])
        return {"image_fields": fields} | record | {"images": images}

    @field_validator("turns", mode="before")
    @classmethod
    def _within_limit(cls, turns: Any) -> Any:
        if isinstance(turns, list) and len(turns) > MAX_TURNS:
            raise ValueError(f"the dialogue is over the limit of {MAX_TURNS:,} turns")
        return turns

    @field_validator("images", mode="before")
    @classmethod
    def _name_listed_images(cls, images: Any) -> Any:
        if isinstance(images, list) and all(isinstance(path, str | Path) for path in images):
            return name_images(map(Path, images))
        if isinstance(images, dict):
            check_candidates(len(images))
        return {} if images is None else images

    def labelled(self) -> list[tuple[int, Mention]]:
        """The mentions that have gold referents, each with its turn's number."""
        numbered = enumerate(self.turns)
        return [(n, m) for n, turn in numbered for m in turn.mentions or [] if m.referents]


def check_candidates(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise DataError(f"{count:,} images are over the limit of {MAX_CANDIDATES:,} candidates")


def name_images(paths: Iterable[Path]) -> dict[str, Path]:
    """Name images by stem. Where two share one, use as much of the path as sets them apart."""
    unique = list({path.absolute(): path for path in paths}.values())
    check_candidates(len(unique))
    names, depth = [path.stem for path in unique], 1
    while clashes := {name for name, count in Counter(names).items() if count > 1}:
        names = [
            Path(*path.absolute().parts[-depth:]).as_posix() if name in clashes else name
            for name, path in zip(names, unique, strict=True)
        ]
        depth += 1
    return dict(zip(names, unique, strict=True))
