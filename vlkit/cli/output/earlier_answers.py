"""Which dialogue each answer was written for, and which of an earlier run's answers still hold."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from vlkit.cli.output.caption_sources import content_of
from vlkit.cli.output.destination import CannotResume, Output, Row
from vlkit.cli.output.record_formats import Record
from vlkit.storage.fingerprint import digest
lazy from vlkit.data.dialogue import Dialogue


class EarlierAnswers:
    def __init__(self, destination: Output, dialogues: Sequence[Dialogue]) -> None:
        self.destination = destination
        self._dialogues = {dialogue.id: dialogue for dialogue in dialogues}
        self._content: Callable[[Path], str] = cache(content_of)
        self._source: Callable[[str], Record] = cache(self._describe)
        self._written: dict[str, set[tuple[object, ...]]] = defaultdict(set)
        self._finished: set[str] = set()
        destination.keep(lambda record: record["dialogue"], self._review)

    def _describe(self, name: str) -> Record:
        dialogue = self._dialogues[name]
        return {
            "text": digest([dialogue.model_dump_json(exclude={"images"}), *dialogue.images]),
            "images": digest(map(self._content, dialogue.images.values())),
        }

    def _review(self, row: Row) -> Row | None:
        if row.name not in self._dialogues:
            raise CannotResume(f"it answers the dialogue '{row.name}', which is not in the input")
        now = self._source(row.name)
        if row.source["text"] != now["text"]:
            raise CannotResume(f"its dialogue '{row.name}' had other turns or candidates")
        if row.source["images"] != now["images"]:  # one was replaced or repaired
            if not any(map(self._content, self._dialogues[row.name].images.values())):
                cause = f"no image of its dialogue '{row.name}' can be read now"
                raise CannotResume(cause, "mend that")
            return None
        self._written[row.name].add(_span(row.record))
        if len(self._written[row.name]) == row.source.get("rows"):
            self._finished.add(row.name)
        return row

    def is_finished(self, dialogue: str) -> bool:
        return dialogue in self._finished

    def has(self, record: Record) -> bool:
        return _span(record) in self._written.get(record["dialogue"], ())

    def note(self, dialogue: str, rows: int | None = None) -> None:
        """Before its first row, and with their number after its last."""
        if self.destination.ledger:
            self.destination.ledger.add(dialogue, self._source(dialogue) | {"rows": rows})

    def put_in_order(self) -> None:
        self.destination.put_in_order(lambda record: record["dialogue"], self._dialogues)


def _span(record: Record) -> tuple[object, ...]:
    return tuple(record.get(field) for field in ("turn", "start", "end"))
