"""The hidden file beside a results file that says what its rows were made from.

Its first line is the run's fingerprint. Each later one tells of an image or a dialogue, and is
written before that one's rows. Of two lines with one name, the later counts.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vlkit.cli.output.record_formats import Record
from vlkit.storage import atomic, naming_errors
from vlkit.storage.fingerprint import Fingerprint, ledger_of


class Ledger:
    def __init__(self, output: Path) -> None:
        self.path = ledger_of(output)
        self.fingerprint: Fingerprint | None = None
        self.sources: dict[str, Record] = {}

    def read(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, LookupError, TypeError):  # a kill cut it short
                    entry = json.loads(line)
                    if self.fingerprint is None:
                        self.fingerprint = dict(entry["fingerprint"])
                    else:
                        self.sources[entry["name"]] = dict(entry["source"])

    def rewrite(self, fingerprint: Fingerprint) -> None:
        with atomic(self.path) as scratch, scratch.open("w", encoding="ascii") as file:
            print(json.dumps({"fingerprint": fingerprint}), file=file)
            file.writelines(_lines(self.sources.items()))

    def add(self, name: str, source: Record) -> None:
        with naming_errors(self.path), self.path.open("a", encoding="ascii") as file:
            file.writelines(_lines([(name, source)]))


def _lines(sources: Iterable[tuple[str, Record]]) -> Iterable[str]:
    return (json.dumps({"name": name, "source": source}) + "\n" for name, source in sources)
