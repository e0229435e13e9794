"""A live chat about some images."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from vlkit.data.dialogue import MAX_TURNS, Turn, name_images
from vlkit.data.image_fields import read_fields, split_fields
from vlkit.errors import DataError, explain
from vlkit.resolution.crdg.describer import Describer
from vlkit.resolution.history import History, ImagesAdded, ImagesRemoved, Said
from vlkit.resolution.models import Models
from vlkit.resolution.reading import read_turns
from vlkit.resolution.results import Resolution
from vlkit.resolution.timeline import Timeline
from vlkit.storage import atomic_through_links
from vlkit.vision.files import find_images
from vlkit.vision.images import ImageSource

# Images by name, each alone or as {"path": image, "fields": {...}}. Or files and folders, whose
# images are named by their stems.
Images = Mapping[str, ImageSource | Mapping[str, Any]] | Iterable[str | Path] | str | Path
Turns = Iterable[Turn | Mapping[str, Any]]  # or their JSON form

_TURNS_AT_ONCE = 256


class Conversation:
    """Made by `Resolver.conversation`. Shares no state with others, and is safe across threads."""

    def __init__(self, models: Models, history: History) -> None:
        self._models, self._lock = models, threading.RLock()
        self.timeline, self._describer = Timeline(models, history), Describer(models.crdg)
        with models.lock:
            self._describer.skip(e.turn for e in history.events if isinstance(e, Said))

    @classmethod
    def start(cls, models: Models, images: Images, topic: str | None) -> Self:
        chat = cls(models, History(backbone=models.backbone_revision, topic=topic))
        chat.add_images(images)
        return chat

    @property
    def images(self) -> list[str]:
        """The candidates' names."""
        with self._lock:
            return sorted(self.timeline.answerer.candidates.slots)

    def add(
        self,
        speaker: str | None,
        text: str,
        *,
        mentions: Iterable[tuple[int, int]] | None = None,
        candidates: Iterable[str] | None = None,
        round: str | int | None = None,
        shown: Sequence[Sequence[str | None]] | Sequence[str | None] | None = None,
        about: Iterable[str] | None = None,
    ) -> list[Resolution]:
        """Add a turn, and resolve its mentions: these (start, end) spans, or else those found.

        `shown` is the screen from now on, in rows. `about` is what you know the turn to be about.
        """
        spans = None if mentions is None else [{"start": a, "end": b} for a, b in mentions]
        fields = {"speaker": speaker, "text": text, "candidates": candidates, "round": round}
        return self.extend([fields | {"mentions": spans, "shown": shown, "about": about}])

    def extend(self, turns: Turns) -> list[Resolution]:
        """Add all of these turns, or none. The answers are those of `add`, but come faster."""
        with self.all_or_nothing():
            return [answer for batch in _batches(turns) for answer in self._add_turns(batch, False)]

    def stream(self, turns: Turns, *, described: bool = False) -> Iterator[Resolution]:
        """Add turns in batches as their answers are asked for, so that those need not all be held.

        With `described`, the mentions' own descriptions take the place of the CRDG's.
        """
        for batch in _batches(turns):
            with self.all_or_nothing():
                answers = self._add_turns(batch, described)
            yield from answers

    def _add_turns(self, turns: list[Turn], described: bool) -> list[Resolution]:
        """Describe, then answer. Every answer, in use, training and scoring, comes this way."""
        answerer = self.timeline.answerer
        if answerer.turns + len(turns) > MAX_TURNS:
            raise DataError(f"the conversation is over the limit of {MAX_TURNS:,} turns")
        for turn in turns:  # a bad turn is refused before the models run
            answerer.candidates.in_play([name for _, name in turn.named_images()])
        earlier = reversed(self.timeline.history.events)
        before = next((event.turn.text for event in earlier if isinstance(event, Said)), "")
        with self._models.lock:
            if described:
                events = [Said(turn=turn) for turn in self._describer.accept(turns)]
            else:
                readers = self._describer, self._models.reader
                events = read_turns(turns, before, answerer.talk.has_screen, *readers)
        answerer.prefetch(event.turn for event in events)
        return [answer for event in events for answer in self.timeline.record(event)]

    def add_images(self, images: Images) -> None:
        """Add candidates. If one cannot be read, raises `ImageError` and adds none."""
        if isinstance(images, Mapping):
            sources, fields = split_fields(images)
        else:
            paths = list(map(Path, [images] if isinstance(images, str | os.PathLike) else images))
            sources = name_images(find_images(paths))
            fields = read_fields(paths, sources)
        self.timeline.answerer.candidates.check_room(len(sources))
        embeddings = self._models.embed_named(sources)
        with self.all_or_nothing():
            self.timeline.record(ImagesAdded(embeddings=embeddings, fields=fields))

    def remove_images(self, *names: str) -> None:
        with self.all_or_nothing():
            self.timeline.record(ImagesRemoved(names=list(names)))

    def correct(self, resolution: Resolution, image: str) -> Resolution:
        """Say which image an earlier mention meant. Later answers build on that."""
        with self.all_or_nothing():
            return self.timeline.correct(resolution.turn, resolution.start, resolution.end, image)

    def correct_at(self, turn: int, start: int, image: str) -> Resolution:
        """The same for the mention that starts at that offset of that turn."""
        with self.all_or_nothing():
            return self.timeline.correct(turn, start, None, image)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block raises, every change that it made is undone. Other threads wait for it."""
        with self._lock, self.timeline.all_or_nothing():
            context = self._describer.block
            try:
                yield
            except BaseException:
                self._describer.go_back(context)
                raise

    def copy(self) -> Self:
        """A conversation with the same past, which goes on apart from this one."""
        with self._lock:
            history = self.timeline.history
            own = {"events": history.events.copy(), "texts": history.texts.copy()}
        return type(self)(self._models, history.model_copy(update=own))

    def save(self, path: str | Path) -> None:
        """Write one JSON file for `Resolver.restore`. It needs none of the image files."""
        with self._lock, atomic_through_links(Path(path)) as scratch:
            scratch.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        """What `save` writes, for a database of your own."""
        with self._lock:
            return self.timeline.history.to_json(self._models.memory_fingerprint).encode()


def _batches(turns: Turns) -> Iterator[list[Turn]]:
    remaining = iter(turns)
    while batch := list(islice(remaining, _TURNS_AT_ONCE)):
        try:
            checked = [Turn.model_validate(turn) for turn in batch]
        except ValidationError as error:
            raise DataError(explain(error)) from error
        yield checked
