"""A conversation's history with the state that it leads to, and going back in both."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from vlkit.errors import DataError
from vlkit.resolution.answering import Answerer
from vlkit.resolution.arrays import Vector
from vlkit.resolution.history import Event, History, ImagesAdded, ImagesRemoved, Said, undecided
from vlkit.resolution.matching.candidates import Candidate
from vlkit.resolution.models import Models
from vlkit.resolution.results import Resolution

# A correction replays from the last snapshot before it. Only a few are kept, so memory stays flat.
_EVENTS_A_SNAPSHOT, _SNAPSHOTS = 16, 8


class Timeline:
    answerer: Answerer  # the state after the last event

    def __init__(self, models: Models, history: History) -> None:
        self.models, self.history = models, history
        self._said = [at for at, event in enumerate(history.events) if isinstance(event, Said)]
        self._snapshots: list[tuple[int, Answerer]] = []  # each from before that event
        self._rewind(len(history.events))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        history, state = self.history, (self.answerer.copy(), self._snapshots)
        events, texts = len(history.events), len(history.texts)
        try:
            yield
        except BaseException:  # Ctrl-C too, after which the same turns may be sent again
            self.history, (self.answerer, self._snapshots) = history, state
            del history.events[events:], self._said[self.answerer.turns :]
            while len(history.texts) > texts:
                history.texts.popitem()
            raise

    def record(self, event: Event) -> list[Resolution]:
        at = len(self.history.events)
        self.history.events.append(event)
        if isinstance(event, Said):
            self._said.append(at)
        return self._apply(at)

    def correct(self, number: int, start: int, end: int | None, image: str) -> Resolution:
        """With no `end`, the longest mention that starts there is meant."""
        said = self.history.events[self._said[number]] if 0 <= number < len(self._said) else None
        if not isinstance(said, Said) or (span := said.span_at(start, end)) is None:
            where = f"starts at {start}" if end is None else f"spans {start}:{end}"
            raise DataError(f"turn {number} has no mention that {where}")
        events, at = self.history.events, self._said[number]
        self._rewind(at)
        names = said.turn.candidates
        if image not in (self.answerer.candidates.slots if names is None else names):
            raise DataError(f"'{image}' was not a candidate for that mention")
        # In a new history, so that `all_or_nothing` can go back to the old one.
        events = [*events[:at], said.corrected(span, image), *undecided(events[at + 1 :])]
        self.history = self.history.with_events(events)
        answers = self._apply(at)
        for later in range(at + 1, len(events)):
            self._apply(later)
        return next(answer for answer in answers if (answer.start, answer.end) == span)

    def _rewind(self, stop: int) -> None:
        """Bring the answerer to where it was before that event."""
        self._snapshots = [snapshot for snapshot in self._snapshots if snapshot[0] <= stop]
        if self._snapshots:
            *self._snapshots, (start, kept) = self._snapshots
            self.answerer = kept.copy()
        else:
            start, self.answerer = 0, Answerer(self.models, self._embed, self.history.topic)
        for at in range(start, stop):
            self._apply(at)

    def _apply(self, at: int) -> list[Resolution]:
        event, answerer = self.history.events[at], self.answerer
        if at % _EVENTS_A_SNAPSHOT == 0:
            self._snapshots = [*self._snapshots, (at, answerer.copy())][-_SNAPSHOTS:]
        if isinstance(event, ImagesAdded):
            new = event.embeddings.items()
            answerer.add([Candidate(name, own, event.fields.get(name, {})) for name, own in new])
        elif isinstance(event, ImagesRemoved):
            answerer.candidates.remove(event.names)
        else:
            return answerer.answer_turn(event)
        return []

    def _embed(self, texts: Sequence[str]) -> Vector:
        known = self.history.texts
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, self.models.embed_texts(new), strict=True))
        return np.stack([known[text] for text in texts])
