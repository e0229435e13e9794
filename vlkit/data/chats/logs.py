"""Chats as programs log them: `messages` with roles, a turn a line, or a turn a row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vlkit.data.chats.messengers import Message
from vlkit.data.chats.transcript import turns_of
from vlkit.data.dialogue import Turn
from vlkit.data.tables import Header, column_name, find_header, read_cells
from vlkit.errors import DataError, explain, some_of

_LISTS = ("turns", "messages", "conversations", "conversation")
_SPEAKERS = ("speaker", "author", "sender", "from", "name", "user", "username", "role")
_TEXTS = ("text", "content", "message", "body", "utterance", "value")
# These tell whose chat a turn is. Of several, the first counts.
CHAT_KEYS = tuple(
    noun + ending
    for noun in ("conversation", "conv", "dialogue", "dialog", "chat", "session")
    for ending in ("", "_id", "id")
)
_UNSPOKEN = ("system", "developer", "tool", "function")
_EXPECTED = (
    'expected {"turns": [{"speaker": "Ana", "text": "hi"}]}, '
    '{"messages": [{"role": "user", "content": "hi"}]}, or one such turn a line'
)


def is_turn(record: Any) -> bool:
    if not isinstance(record, dict) or _list_key(record):
        return False
    keys = set(map(column_name, record))
    is_spoken = not keys.isdisjoint(_SPEAKERS) and not keys.isdisjoint(_TEXTS)
    # A text with a file's name and no speaker is a caption.
    return is_spoken or "role" in keys or ("text" in keys and "file_name" not in keys)


def as_dialogue(record: Any) -> dict[str, Any]:
    """A dialogue with vlkit's own keys."""
    if isinstance(record, list):
        record = {"messages": record}
    if not isinstance(record, dict) or not (key := _list_key(record)):
        raise _unknown_shape(record)
    turns = record[key]
    if key == "turns" and all(isinstance(t, Turn) or _has_text(t) for t in turns):
        return record
    return record | {"turns": [turn for turn in map(_as_turn, turns) if turn]}


def group_turns(records: Iterable[tuple[str, Any]]) -> dict[str, list[Turn]]:
    """The turns of each conversation that the records name, or all of them under ""."""
    chats = defaultdict(list)
    for place, record in records:
        if isinstance(record, DataError):
            raise record  # a lost turn would change what the later ones mean
        try:
            if turn := _as_turn(record):
                chats[str(_first(turn, CHAT_KEYS, ""))].append(Turn.model_validate(turn))
        except (ValidationError, DataError) as error:
            raise DataError(f"{place}: {explain(error)}") from error
    return chats


def table_header(text: str, path: Path, needs_speaker: bool) -> Header | None:
    def is_header(names: tuple[str, ...]) -> bool:
        has_speaker = not set(names).isdisjoint(_SPEAKERS)
        return not set(names).isdisjoint(_TEXTS) and (has_speaker or not needs_speaker)

    return find_header(text, path, is_header)


def read_table(text: str, path: Path, header: Header) -> dict[str, list[Turn]]:
    column = next(name for name in _TEXTS if name in header.names)
    chats = defaultdict(list)
    for line, cells in read_cells(text, path, header, column == header.names[-1], strict=True):
        row = {name: cell.strip() for name, cell in zip(header.names, cells, strict=False)}
        if column not in row:
            raise DataError(f"{path}:{line}: the row has no {column}")
        if row[column] and row.get("role", "").lower() not in _UNSPOKEN:
            message = Message(line, _first(row, _SPEAKERS), row[column].split("\n"))
            chats[_first(row, CHAT_KEYS, "")].append(message)
    return {key: turns_of(messages, path) for key, messages in chats.items()}


def _as_turn(message: Any) -> dict[str, Any] | None:
    """None for what nobody said: instructions to a model, its calls of tools, a bare picture."""
    if not is_turn(message):
        raise _unknown_shape(message)
    fields = {column_name(key): value for key, value in message.items()}
    if fields.get("role", fields.get("from")) in _UNSPOKEN:
        return None
    if fields.keys().isdisjoint([*_TEXTS, "tool_calls", "function_call"]):
        raise _unknown_shape(message)
    text, speaker = _first(fields, _TEXTS, ""), _first(fields, _SPEAKERS)
    if isinstance(text, dict):
        text = [text]
    if isinstance(text, list):
        text = " ".join(filter(None, map(_text_of_part, text)))
    if isinstance(speaker, dict):
        speaker = _first(speaker, _SPEAKERS)
    turn = fields | {"speaker": speaker, "text": text}
    return turn if text != "" or "text" in fields else None


def _text_of_part(part: Any) -> str:
    if isinstance(part, dict) and ("type" in part or "text" in part):
        part = part.get("text") or ""
    if not isinstance(part, str):
        raise _unknown_shape(part)
    return part.strip()


def _has_text(turn: Any) -> bool:
    return isinstance(turn, dict) and "text" in turn


def _list_key(record: Mapping[str, Any]) -> str | None:
    return next((key for key in _LISTS if isinstance(record.get(key), list)), None)


def _first(record: Mapping[str, Any], keys: Iterable[str], default: Any = None) -> Any:
    return next((record[key] for key in keys if record.get(key) not in (None, "")), default)


def _unknown_shape(value: Any) -> DataError:
    keys = some_of(list(value)) if isinstance(value, dict) else ""
    return DataError(_EXPECTED + (f"; found the keys {keys}" if keys else ""))
