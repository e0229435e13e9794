"""Conversations by their ids: all on disk, and the recent ones in memory too."""

import hashlib
import json
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
from cachetools import TTLCache
from starlette.exceptions import HTTPException

from vlkit.data.dialogue import Turn
from vlkit.data.image_fields import Fields
from vlkit.errors import DataError
from vlkit.resolution.arrays import Vector
from vlkit.resolution.conversation import Conversation
from vlkit.resolution.history import History, ImagesAdded, Said
from vlkit.resolution.resolver import Resolver
from vlkit.resolution.results import Resolution, as_record
from vlkit.server.catalogue import Catalogue
from vlkit.server.limits import Limits
from vlkit.server.state import Receipt, State

Reply = dict[str, Any]

_SOURCE = "the conversation"
_UNKNOWN = "there is no such conversation"


class Chats:
    """For one thread, which is what puts a chat's changes in order."""

    def __init__(
        self, resolver: Resolver, state: State, catalogue: Catalogue, limits: Limits
    ) -> None:
        self._resolver, self._state = resolver, state
        self._catalogue, self._limits = catalogue, limits
        self._model = resolver.models.memory_fingerprint
        self.live: TTLCache[str, Conversation] = TTLCache(limits.live_chats, limits.idle_seconds)

    def create(self, topic: str | None) -> str:
        id, chat = secrets.token_hex(16), self._resolver.conversation(topic=topic)
        self._state.add(id, chat.timeline.history.to_json(self._model))
        return id  # it comes into memory when it is used, so that idle ones push out no others

    def describe(self, id: str) -> Reply:
        chat = self._open(id)
        history = chat.timeline.history
        turns = sum(isinstance(event, Said) for event in history.events)
        return {"id": id, "topic": history.topic, "turns": turns, "images": chat.images}

    def add_turn(self, id: str, turn: Turn, key: str | None) -> Reply:
        def add(chat: Conversation) -> Reply:
            named = {name for _, name in turn.named_images()}.difference(chat.images)
            if new := sorted(name for name in named if name in self._catalogue.files):
                self._check_room(chat, len(new))
                self._catalogue.lend(new, chat)
            return _mentions(id, chat.extend([turn]))

        return self._change(id, add, key, ["turn", turn.model_dump(exclude_defaults=True)])

    def correct(self, id: str, turn: int, start: int, image: str, key: str | None) -> Reply:
        def correct(chat: Conversation) -> Reply:
            return _mentions(id, [chat.correct_at(turn, start, image)])

        return self._change(id, correct, key, ["correction", turn, start, image])

    def embed(self, image: bytes) -> Vector:
        """The slow part of `put_image`, which then finds it done. Safe on any thread."""
        return self._resolver.models.embed_named({"": image})[""]

    def put_image(self, id: str, name: str, image: bytes, fields: Fields) -> Reply:
        def put(chat: Conversation) -> Reply:
            if name in chat.images:
                # Sent again, a picture must keep what has been said of it.
                if _holds(chat.timeline.history, name, self.embed(image), fields):
                    return {"images": chat.images}
                chat.remove_images(name)
            self._check_room(chat, 1)
            chat.add_images({name: {"path": image, "fields": fields}})
            return {"images": chat.images}

        return self._change(id, put)

    def remove_image(self, id: str, name: str) -> Reply:
        def remove(chat: Conversation) -> Reply:
            if name not in chat.images:
                raise HTTPException(404, "the conversation has no such picture")
            chat.remove_images(name)
            return {"images": chat.images}

        return self._change(id, remove)

    def delete(self, id: str) -> None:
        self.live.pop(id, None)
        if not self._state.delete(id):
            raise HTTPException(404, _UNKNOWN)

    def _change(
        self,
        id: str,
        change: Callable[[Conversation], Reply],
        key: str | None = None,
        request: object = None,
    ) -> Reply:
        """Make a change in memory and on disk, or in neither. With a key, make it only once."""
        if key is not None and (earlier := self._state.receipt(id, _digest(key))):
            if earlier.request != _digest(request):
                raise DataError("that Idempotency-Key was used for another request")
            return json.loads(earlier.reply)
        chat = self._open(id)
        before = chat.timeline.history
        sizes = len(before.events), len(before.texts)
        with chat.all_or_nothing():
            reply, now = change(chat), chat.timeline.history
            is_whole = now is not before  # a correction changes the past, so it makes a new history
            part = now if is_whole else now.after(*sizes)
            receipt = Receipt(_digest(key), _digest(request), json.dumps(reply)) if key else None
            if part.events:
                self._state.add(id, part.to_json(self._model), receipt, is_whole=is_whole)
        return reply

    def _open(self, id: str) -> Conversation:
        chat = self.live[id] = self.live.get(id) or self._restore(id)  # which renews its time
        return chat

    def _restore(self, id: str) -> Conversation:
        if not (parts := self._state.parts(id)):
            raise HTTPException(404, _UNKNOWN)
        try:
            first, *later = (History.parse(part, _SOURCE, self._model) for part in parts)
            self._resolver.models.check_backbone(first.backbone, _SOURCE)
        except DataError as error:
            raise HTTPException(409, str(error)) from error
        return Conversation(self._resolver.models, first.followed_by(later))

    def _check_room(self, chat: Conversation, more: int) -> None:
        if len(chat.images) + more > (limit := self._limits.chat_pictures):
            raise DataError(f"the conversation would be over the limit of {limit:,} pictures")


def _mentions(id: str, answers: list[Resolution]) -> Reply:
    return {"mentions": [as_record(id, answer) for answer in answers]}


def _holds(history: History, name: str, embedding: Vector, fields: Fields) -> bool:
    added = (event for event in reversed(history.events) if isinstance(event, ImagesAdded))
    last = next(event for event in added if name in event.embeddings)
    return np.array_equal(last.embeddings[name], embedding) and last.fields.get(name, {}) == fields


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
