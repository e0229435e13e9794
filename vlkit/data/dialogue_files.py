"""Reading dialogues from a transcript, JSON, a table, or a folder of those."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from striprtf.striprtf import rtf_to_text

from vlkit.data.chats import agos
from vlkit.data.chats.logs import as_dialogue, group_turns, is_turn, read_table, table_header
from vlkit.data.chats.transcript import has_speakers, parse_transcript
from vlkit.data.dialogue import Dialogue
from vlkit.data.text_files import JSON_SUFFIXES, numbered_lines, parse_json, read_text, suffix_of
from vlkit.errors import DataError, explain

_JSON_START = re.compile(r'\s*(\[\s*){0,2}\{\s*"')
_LIST_LINE = re.compile(r'\[\s*\{\s*"(role|content)".*\]\s*')  # one chat's messages
_USUAL_SUFFIXES = (*JSON_SUFFIXES, ".txt")
_TABLE_SUFFIXES = (".csv", ".tsv")
_HEAD = 1000  # characters


def read_dialogues(path: Path, images: Mapping[str, Path] | None = None) -> list[Dialogue]:
    """All dialogues under `path`, or the first error. `images` join each one's candidates."""
    dialogues = []
    for entry in scan_dialogues(path, images):
        if isinstance(entry, DataError):
            raise entry
        dialogues.append(entry)
    return dialogues


def scan_dialogues(
    path: Path, images: Mapping[str, Path] | None = None, skip: Iterable[Path] = ()
) -> Iterator[Dialogue | DataError]:
    """Like `read_dialogues`, but a bad dialogue yields its error and the rest go on.

    `skip` leaves files of a folder out.
    """
    if not path.is_dir():
        yield from _scan_file(path, images or {}, path.stem)
    elif any(path.rglob(agos.LOG)):
        yield from agos.read_agos(path)
    else:
        visible = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
        skipped = set(map(os.path.realpath, skip))
        files = [f for f in visible if os.path.realpath(f) not in skipped and _is_chat_file(f)]
        if not files:
            yield DataError(f"{path}: there is no chat in it (.json, .jsonl, .txt, .rtf or .csv)")
        stems = Counter(file.stem for file in files)
        for file in files:
            is_second = stems[file.stem] > 1 and suffix_of(file) not in _USUAL_SUFFIXES
            name = file.name if is_second else file.stem
            yield from _scan_file(file, images or {}, name, id_prefix=f"{name}:")


def _is_chat_file(file: Path) -> bool:
    if suffix_of(file) in _TABLE_SUFFIXES:  # a folder may hold other tables too
        with suppress(DataError):
            return table_header(read_text(file), file, needs_speaker=True) is not None
    return suffix_of(file) in (*_USUAL_SUFFIXES, ".rtf", *_TABLE_SUFFIXES)


def _scan_file(
    path: Path, images: Mapping[str, Path], name: str, id_prefix: str = ""
) -> Iterator[Dialogue | DataError]:
    try:
        for count, (place, record) in enumerate(_records(path, name, id_prefix), 1):
            if isinstance(record, DataError):
                yield record
            else:
                yield _validate(record, f"{id_prefix}{count}", path, place, images)
    except DataError as error:
        yield error


def _records(path: Path, name: str, id_prefix: str) -> Iterator[tuple[str, Any]]:
    """Each dialogue of a file, with the place to name in its errors."""
    text = read_text(path)
    if text.startswith("{\\rtf"):
        text = rtf_to_text(text, errors="replace")
    if not text.strip():
        raise DataError(f"{path}: the file is empty")
    is_table = suffix_of(path) in _TABLE_SUFFIXES
    chats: Mapping[str, Any]
    if suffix_of(path) in JSON_SUFFIXES or _JSON_START.match(text):
        records = _json_records(text, path)
        start = list(islice(records, 2))  # the first line may be the broken one
        if not next((is_turn(r) for _, r in start if not isinstance(r, DataError)), False):
            yield from chain(start, records)
            return
        chats = group_turns(chain(start, records))
    # Excel names its "Unicode text" .txt.
    elif header := table_header(text if is_table else text[:_HEAD], path, not is_table):
        chats = read_table(text, path, header)
    elif is_table and not has_speakers(text):
        raise DataError(f"{path}: expected a header such as speaker,text, and then a turn a row")
    else:
        chats = {"": parse_transcript(text, path)}
    if not any(chats.values()):
        raise DataError(f"{path}: there are no messages in it")
    for key, turns in chats.items():
        yield str(path), {"id": id_prefix + key if key else name, "turns": turns}


def _json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """JSON Lines are read one by one, so that a broken line costs only its own dialogue."""
    lines = numbered_lines(text)
    are_whole = not text.lstrip().startswith("[") and any(
        line.startswith("{") and line.rstrip().endswith("}") for _, line in lines[:2]
    )
    are_lists = len(lines) > 1 and all(_LIST_LINE.fullmatch(line) for _, line in lines[:2])
    for first_line, document in lines if are_whole or are_lists else [(1, text)]:
        try:
            for line, value in parse_json(document, path, first_line):
                if isinstance(value, list) and not are_lists:
                    for number, one in enumerate(value, 1):
                        yield f"{path}: {'message' if is_turn(one) else 'dialogue'} {number}", one
                else:
                    yield f"{path}:{line}", value
        except DataError as error:
            yield "", error


def _validate(
    record: Any, default_id: str, path: Path, place: str, extra: Mapping[str, Path]
) -> Dialogue | DataError:
    try:
        dialogue = Dialogue.model_validate({"id": default_id, **as_dialogue(record)})
    except (ValidationError, DataError) as error:
        return DataError(f"{place}: {explain(error)}")
    own = {
        name: path.parent / str(file).replace("\\", "/") for name, file in dialogue.images.items()
    }
    images = dict(own)
    for name, file in extra.items():
        is_clash = name in own and own[name].resolve() != file.resolve()
        images[file.as_posix() if is_clash else name] = file
    for number, turn in enumerate(dialogue.turns):
        # Text alone is enough to train on, so a dialogue without images is not checked.
        for key, name in turn.named_images() if images else ():
            if name not in images:
                where = "" if key == "candidates" else f" in '{key}'"
                cause = f"turn {number} has the unknown candidate '{name}'{where}"
                return DataError(f"{place}: {cause}")
    return dialogue.model_copy(update={"images": images})
