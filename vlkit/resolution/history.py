"""All that has happened in a conversation. It is what is saved: a replay rebuilds the rest."""

import base64
import json
from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, ValidationError

from vlkit.data.dialogue import Turn
from vlkit.data.image_fields import Fields
from vlkit.data.text_files import parse_json
from vlkit.errors import DataError, explain
from vlkit.resolution.arrays import Vector
from vlkit.resolution.requests.request import Request
from vlkit.resolution.results import Status
from vlkit.settings import Settings
from vlkit.storage.fingerprint import digest

FORMAT_VERSION = 3  # 2 had no fields, screens or requests, and 1 no choices or seal either


def _from_base64(value: Any) -> Vector:
    if isinstance(value, np.ndarray):
        return value
    return np.frombuffer(base64.b64decode(str(value), validate=True), "<f4")


def _to_base64(vector: Vector) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


StoredVector = Annotated[Any, PlainValidator(_from_base64), PlainSerializer(_to_base64)]


class ImagesAdded(Settings):
    event: Literal["images_added"] = "images_added"
    embeddings: dict[str, StoredVector]
    fields: dict[str, Fields] = {}


class ImagesRemoved(Settings):
    event: Literal["images_removed"] = "images_removed"
    names: list[str]


class Choice(Settings):
    """What memory made of a mention. With it, a replay need not score the entities again."""

    slots: list[int]
    status: Status
    columns: StoredVector  # these two are its `Draws`
    weights: StoredVector


Choices = dict[int, Choice]  # by the mention's number


class Said(Settings):
    event: Literal["said"] = "said"
    turn: Turn  # its mentions hold the CRDG's descriptions, and a user's corrections as referents
    requests: list[Request] = []  # what the reader made of it
    choices: Choices = {}  # filled in as it is answered

    def span_at(self, start: int, end: int | None) -> tuple[int, int] | None:
        """The longest answered mention with that start, and with that end if one is given."""
        spans = ((m.start, m.end) for m in self.turn.mentions or [] if not m.silent)
        return max(
            (own for own in spans if own[0] == start and end in (None, own[1])), default=None
        )

    def corrected(self, span: tuple[int, int], image: str) -> Self:
        mentions = [
            m.model_copy(update={"referents": [image]}) if (m.start, m.end) == span else m
            for m in self.turn.mentions or []
        ]
        turn = self.turn.model_copy(update={"mentions": mentions})
        return type(self)(turn=turn, requests=self.requests)


Event = ImagesAdded | ImagesRemoved | Said


def undecided(events: Iterable[Event]) -> list[Event]:
    """Without their choices, which hold only for one model and one past."""
    return [e.model_copy(update={"choices": {}}) if isinstance(e, Said) else e for e in events]


class History(Settings):
    vlkit: Literal["conversation"] = "conversation"
    format_version: int = FORMAT_VERSION
    backbone: str  # the revision that all vectors here come from
    topic: str | None
    events: list[Annotated[Event, Field(discriminator="event")]] = []
    texts: dict[str, StoredVector] = {}  # embeddings, so that a replay needs no model

    def to_json(self, model: str) -> str:
        """`model` is the fingerprint of the one that made the choices."""
        content = self.model_dump() | {"format_version": FORMAT_VERSION}
        content["seal"] = _seal(content, model)
        return json.dumps(content)

    @classmethod
    def parse(cls, text: str, source: str, model: str) -> History:
        """Choices are dropped if another model made them, or if the events were edited."""
        _, content = next(parse_json(text, source), (1, None))
        if not isinstance(content, dict) or content.get("vlkit") != "conversation":
            raise DataError(f"{source} is not a saved conversation")
        if content.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise DataError(f"{source} has a newer format than this vlkit reads: upgrade vlkit")
        is_sealed = content.pop("seal", None) == _seal(content, model)
        try:
            history = cls.model_validate(content)
        except ValidationError as error:
            raise DataError(f"{source} is damaged: {explain(error)}") from error
        return history if is_sealed else history.with_events(undecided(history.events))

    def with_events(self, events: list[Event]) -> Self:
        return self.model_copy(update={"events": events})

    def after(self, events: int, texts: int) -> Self:
        """The part that has come since it had that many of each."""
        later = dict(islice(self.texts.items(), texts, None))
        return self.model_copy(update={"events": self.events[events:], "texts": later})

    def followed_by(self, parts: Iterable[History]) -> Self:
        """The reverse of `after`."""
        events, texts = self.events.copy(), self.texts.copy()
        for part in parts:
            events += part.events
            texts |= part.texts
        return self.model_copy(update={"events": events, "texts": texts})


def _seal(content: dict[str, Any], model: str) -> str:
    return digest([model, json.dumps([content.get("topic"), content.get("events")])])
