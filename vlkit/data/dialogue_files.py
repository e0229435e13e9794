"""Reading dialogues from a transcript, from JSON, or from a folder."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vlkit.data import agos
from vlkit.data.dialogue import Dialogue
from vlkit.data.text_files import JSON_SUFFIXES, numbered_lines, parse_json, read_text, suffix_of
from vlkit.data.transcript import parse_transcript
from vlkit.errors import DataError, explain

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_dialogues(path: Path, images: Mapping[str, Path] | None = None) -> list[Dialogue]:
    """All dialogues under `path`, or the first error. `images` join each one's candidates."""
    dialogues = []
    for entry in scan_dialogues(path, images):
        if isinstance(entry, DataError):
            raise entry
        dialogues.append(entry)
    return dialogues


def scan_dialogues(
    path: Path, images: Mapping[str, Path] | None = None
) -> Iterator[Dialogue | DataError]:
    """Like `read_dialogues`, but a bad dialogue yields its error and the rest go on."""
    if not path.is_dir():
        yield from _scan_file(path, images or {})
    elif any(path.rglob(agos.LOG)):
        yield from agos.read_agos(path)
    else:
        visible = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
        files = [file for file in visible if suffix_of(file) in (*JSON_SUFFIXES, ".txt")]
        if not files:
            yield DataError(f"{path}: there are no .json, .jsonl or .txt files in it")
        for file in files:
            yield from _scan_file(file, images or {}, id_prefix=f"{file.stem}:")


def _scan_file(
    path: Path, images: Mapping[str, Path], id_prefix: str = ""
) -> Iterator[Dialogue | DataError]:
    try:
        if not (text := read_text(path)).strip():
            raise DataError(f"{path}: the file is empty")
        if suffix_of(path) not in JSON_SUFFIXES and not _JSON_START.match(text):
            record = {"id": path.stem, "turns": parse_transcript(text, path)}
            yield _validate(record, path, str(path), images)
            return
    except DataError as error:
        yield error
        return
    for count, (place, record) in enumerate(_json_records(text, path), 1):
        if isinstance(record, dict):
            record = {"id": f"{id_prefix}{count}", **record}
        yield record if isinstance(record, DataError) else _validate(record, path, place, images)


def _json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """JSON Lines are read one by one, so that a broken line costs only its own dialogue."""
    lines = numbered_lines(text)
    are_whole = not text.lstrip().startswith("[") and any(
        line.startswith("{") and line.rstrip().endswith("}") for _, line in lines[:2]
    )
    for first_line, document in lines if are_whole else [(1, text)]:
        try:
            for line, value in parse_json(document, path, first_line):
                if isinstance(value, list):
                    yield from ((f"{path}: dialogue {n}", one) for n, one in enumerate(value, 1))
                else:
                    yield f"{path}:{line}", value
        except DataError as error:
            yield "", error


def _validate(
    record: Any, path: Path, place: str, extra: Mapping[str, Path]
) -> Dialogue | DataError:
    try:
        dialogue = Dialogue.model_validate(record)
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
        if images and (unknown := [name for name in turn.candidates or [] if name not in images]):
            return DataError(f"{place}: turn {number} has the unknown candidate '{unknown[0]}'")
    return dialogue.model_copy(update={"images": images})
