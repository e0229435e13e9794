"""`vlkit resolve -`: chats on standard input, answered a line at a time."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vlkit.cli.output.record_formats import Record
from vlkit.cli.output.terminal import Tally
from vlkit.data.chats.logs import CHAT_KEYS
from vlkit.data.chats.transcript import parse_line
from vlkit.data.dialogue import Dialogue
from vlkit.data.image_fields import Fields
from vlkit.data.tables import column_name
from vlkit.data.text_files import decode_lines, parse_json
from vlkit.errors import DataError, VlkitError, explain
from vlkit.resolution.conversation import Conversation
from vlkit.resolution.resolver import Resolver
from vlkit.resolution.results import Resolution, as_record
from vlkit.settings import Settings

_NAME = "stdin"


class _Correction(Settings):
    turn: int
    start: int
    image: str


class _Described(Settings):
    path: Path
    fields: Fields = {}


class _Command(Settings):
    add_images: dict[str, Path | _Described] = {}
    remove_images: list[str] = []
    correct: _Correction | None = None
    end: bool = False


@dataclass
class _Chat:
    conversation: Conversation
    labels: dict[str, Any] | None = None  # those of its first turn

    def hear(self, fields: dict[str, Any]) -> list[Resolution]:
        commands = sorted(fields.keys() & _Command.model_fields.keys())
        # Any other "end" is the log's own, such as a time.
        if commands := [key for key in commands if key != "end" or fields[key] is True]:
            raise DataError(f"a turn and '{commands[0]}' need a line each")
        labels = {key: value for key, value in fields.items() if column_name(key) in CHAT_KEYS}
        first = labels if self.labels is None else self.labels
        if changed := [key for key in first | labels if first.get(key) != labels.get(key)]:
            raise DataError(f"'{changed[0]}' has changed; name separate chats with 'conversation'")
        if not self.conversation.images:
            raise DataError("there are no candidates; name some with --images or add_images")
        answers = self.conversation.extend([fields])
        self.labels = labels
        return answers

    def obey(self, command: _Command) -> list[Resolution]:
        chat, fix = self.conversation, command.correct
        with chat.all_or_nothing():
            if command.remove_images:
                chat.remove_images(*command.remove_images)
            if command.add_images:
                chat.add_images(command.model_dump()["add_images"])
            return [chat.correct_at(fix.turn, fix.start, fix.image)] if fix else []


class _Chats:
    """By name. Each starts as a copy of `blank`."""

    def __init__(self, resolver: Resolver, blank: Conversation) -> None:
        self.resolver, self.blank = resolver, blank
        self.open: dict[str, _Chat] = {}

    def handle(self, fields: dict[str, Any]) -> list[Record]:
        if "turns" in fields:
            dialogue = Dialogue.model_validate(fields)
            return [as_record(dialogue.id, answer) for answer in self.resolver.resolve(dialogue)]
        if type(name := fields.pop("conversation", _NAME)) not in (str, int):
            raise DataError("'conversation' must be a text or a whole number")
        chat = self.open.get(name := str(name)) or _Chat(self.blank.copy())
        command = None if "text" in fields else _Command.model_validate(fields)
        answers = chat.obey(command) if command else chat.hear(fields)
        self.open[name] = chat
        if command and command.end:
            del self.open[name]
        return [as_record(name, answer) for answer in answers]


def serve(
    resolver: Resolver,
    chat: Conversation,
    write: Callable[[Record], None],
    acknowledge: bool,
    tally: Tally,
) -> None:
    chats = _Chats(resolver, chat)
    for number, line in enumerate(decode_lines(sys.stdin.buffer), 1):
        reply: Record = {"done": number}
        try:
            if line is None:
                raise DataError("not UTF-8 text")
            records = chats.handle(_fields(line, number)) if line else []
            tally.done += 1
        except (VlkitError, ValidationError) as error:
            records, place = [], f"{_NAME}:{number}: "
            reply["error"] = explain(error).removeprefix(place)
            tally.failure(place + reply["error"])
        for record in [*records, reply] if acknowledge else records:
            write(record)


def _fields(line: str, number: int) -> dict[str, Any]:
    if not line.startswith("{"):
        return dict(parse_line(line, _NAME, number))
    (_, fields), *more = parse_json(line, _NAME, number)
    if more:
        raise DataError("a line holds one JSON object")
    return fields
