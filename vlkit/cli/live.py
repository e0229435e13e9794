"""`vlkit resolve -`: a chat on standard input, answered a line at a time."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vlkit.cli.output.record_formats import Record
from vlkit.cli.output.terminal import Tally
from vlkit.data.dialogue import Dialogue, Turn
from vlkit.data.text_files import parse_json
from vlkit.data.transcript import parse_line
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


class _Command(Settings):
    add_images: dict[str, Path] = {}
    remove_images: list[str] = []
    correct: _Correction | None = None


def serve(
    resolver: Resolver,
    chat: Conversation,
    write: Callable[[Record], None],
    acknowledge: bool,
    tally: Tally,
) -> None:
    answered: dict[tuple[int, int], Resolution] = {}

    def handle(value: Any) -> list[Record]:
        if isinstance(value, dict) and "turns" in value:
            dialogue = Dialogue.model_validate(value)
            return [as_record(dialogue.id, answer) for answer in resolver.resolve(dialogue)]
        if isinstance(value, Turn) or "text" in value:
            if not chat.images:
                raise DataError("there are no candidates; name some with --images or add_images")
            answers = list(chat.extend([Turn.model_validate(value)]))
        else:
            answers = _obey(_Command.model_validate(value), chat, answered)
        answered.update(((answer.turn, answer.start), answer) for answer in answers)
        return [as_record(_NAME, answer) for answer in answers]

    for number, raw in enumerate(sys.stdin.buffer, 1):
        reply: Record = {"done": number}
        try:
            line = raw.decode("utf-8-sig").strip()
            if line.startswith("{"):
                records = handle(next(parse_json(line, _NAME, number))[1])
            else:
                records = handle(parse_line(line, _NAME, number)) if line else []
            tally.done += 1
        except (VlkitError, ValidationError, UnicodeDecodeError) as error:
            records, place = [], f"{_NAME}:{number}: "
            reply["error"] = explain(error).removeprefix(place)
            tally.failure(place + reply["error"])
        for record in [*records, reply] if acknowledge else records:
            write(record)


def _obey(
    command: _Command, chat: Conversation, answered: dict[tuple[int, int], Resolution]
) -> list[Resolution]:
    if command.remove_images:
        chat.remove_images(*command.remove_images)
    if command.add_images:
        chat.add_images(command.add_images)
    if (fix := command.correct) is None:
        return []
    if (fix.turn, fix.start) not in answered:
        raise DataError(f"turn {fix.turn} has no mention that starts at {fix.start}")
    return [chat.correct(answered[fix.turn, fix.start], fix.image)]
