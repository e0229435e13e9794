"""A live chat about some images."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from vlkit.data.dialogue import MAX_TURNS, Mention, Turn, name_images
from vlkit.errors import DataError, explain
from vlkit.resolution.answering import Answerer
from vlkit.resolution.crdg.describer import Describer
from vlkit.resolution.history import Event, History, ImagesAdded, ImagesRemoved, Said
from vlkit.resolution.matching.candidates import Candidates
from vlkit.resolution.matching.observation import Vector
from vlkit.resolution.models import Models
from vlkit.resolution.results import Resolution
from vlkit.vision.files import find_images
from vlkit.vision.images import ImageSource

# Images by name; or files and folders, whose images are named by their stems.
Images = Mapping[str, ImageSource] | Iterable[str | Path] | str | Path

_TURNS_AT_ONCE = 256


class Conversation:
    """Made by `Resolver.conversation`. Shares no state with others, and is safe across threads."""

    def __init__(self, models: Models, history: History) -> None:
        self._models, self._history = models, history
        self._lock = threading.RLock()
        self._restart()

    @property
    def images(self) -> list[str]:
        """The candidates' names."""
        with self._lock:
            return sorted(self._candidates.slots)

    def add(
        self,
        speaker: str | None,
        text: str,
        *,
        mentions: Iterable[tuple[int, int]] | None = None,
        candidates: Iterable[str] | None = None,
        round: str | int | None = None,
    ) -> list[Resolution]:
        """Add a turn, and resolve its mentions: these (start, end) spans, or else those found."""
        spans = None if mentions is None else [{"start": a, "end": b} for a, b in mentions]
        fields = {"speaker": speaker, "text": text, "candidates": candidates, "round": round}
        try:
            turn = Turn.model_validate(fields | {"mentions": spans})
        except ValidationError as error:
            raise DataError(explain(error)) from error
        return list(self.extend([turn]))

    def extend(self, turns: Iterable[Turn]) -> Iterator[Resolution]:
        """Add many turns. The answers are those of `add`, but the models work in batches."""
        remaining = iter(turns)
        while batch := list(islice(remaining, _TURNS_AT_ONCE)):
            with self._lock:
                resolutions = self._add_turns(batch)
            yield from resolutions

    def _add_turns(self, turns: list[Turn]) -> list[Resolution]:
        if self._turns + len(turns) > MAX_TURNS:
            raise DataError(f"the conversation is over the limit of {MAX_TURNS:,} turns")
        for turn in turns:  # a bad turn is refused before it changes anything
            self._candidates.in_play(turn.candidates or [])
        recorded = len(self._history.events)
        try:
            with self._models.lock:
                described = list(self._describer.read(turns))
            self._answerer.prefetch((turn, m) for turn in described for m in turn.mentions or [])
            return [answer for turn in described for answer in self._record(Said(turn=turn))]
        except BaseException:  # such as Ctrl-C, after which these turns may be sent again
            del self._history.events[recorded:]
            self._restart()
            raise

    def _restart(self) -> None:
        self._describer = Describer(self._models.crdg)
        with self._models.lock:
            self._describer.skip(e.turn for e in self._history.events if isinstance(e, Said))
        self._replay()

    def add_images(self, images: Images) -> None:
        """Add candidates. If one cannot be read, raises `ImageError` and adds none."""
        if not isinstance(images, Mapping):
            paths = [images] if isinstance(images, str | os.PathLike) else images
            images = name_images(find_images(paths))
        self._candidates.check_room(len(images))
        embeddings = self._models.embed_named(images)
        with self._lock:
            self._record(ImagesAdded(embeddings=embeddings))

    def remove_images(self, *names: str) -> None:
        with self._lock:
            self._record(ImagesRemoved(names=list(names)))

    def correct(self, resolution: Resolution, image: str) -> Resolution:
        """Say which image an earlier mention meant. Later answers build on that."""
        with self._lock:
            events, span = self._history.events, (resolution.start, resolution.end)
            said = [(at, event.turn) for at, event in enumerate(events) if isinstance(event, Said)]
            at, turn = (
                said[resolution.turn] if 0 <= resolution.turn < len(said) else (0, Turn(text=""))
            )
            if span not in [(mention.start, mention.end) for mention in turn.mentions or []]:
                raise DataError("that resolution is not from this conversation")
            if image not in [ranked.image for ranked in resolution.ranking]:
                raise DataError(f"'{image}' was not a candidate for that mention")
            mentions = [
                m.model_copy(update={"referents": [image]}) if (m.start, m.end) == span else m
                for m in turn.mentions or []
            ]
            events[at] = Said(turn=turn.model_copy(update={"mentions": mentions}))
            return next(a for a in self._replay(keep=at) if (a.start, a.end) == span)

    def save(self, path: str | Path) -> None:
        """Write one JSON file for `Resolver.restore`. It needs none of the image files."""
        with self._lock:
            self._history.save(Path(path))

    def _record(self, event: Event) -> list[Resolution]:
        resolutions = self._apply(event)
        self._history.events.append(event)
        return resolutions

    def _replay(self, keep: int | None = None) -> list[Resolution]:
        """Rebuild the image side from the history, and return the answers to event `keep`."""
        models, topic = self._models, self._history.topic
        self._candidates, self._turns = Candidates(), 0
        self._answerer = Answerer(
            models.config, models.linker, self._embed, self._candidates, topic, models.nouns
        )
        answers = map(self._apply, self._history.events)
        return [answer for at, own in enumerate(answers) if at == keep for answer in own]

    def _apply(self, event: Event) -> list[Resolution]:
        if isinstance(event, ImagesAdded):
            self._candidates.add(event.embeddings)
        elif isinstance(event, ImagesRemoved):
            self._candidates.remove(event.names)
        else:
            answers = [(m, self._answer(event.turn, m)) for m in event.turn.mentions or []]
            self._turns += 1
            return [answer for mention, answer in answers if not mention.silent]
        return []

    def _answer(self, turn: Turn, mention: Mention) -> Resolution:
        pinned = self._candidates.slot_of(mention.referents[0]) if mention.referents else None
        return self._answerer.answer(self._turns, turn, mention, pinned)

    def _embed(self, texts: Sequence[str]) -> Vector:
        known = self._history.texts
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, self._models.embed_texts(new), strict=True))
        return np.stack([known[text] for text in texts])
