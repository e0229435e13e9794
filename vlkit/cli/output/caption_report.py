"""Where captions go: the results file or the terminal, sidecars, and the review page."""

import os
from collections.abc import Iterable
from pathlib import Path

from rich.text import Text

from vlkit.captioning.results import Caption, Failure, as_record
from vlkit.cli.output import terminal
from vlkit.cli.output.caption_sources import CaptionSources
from vlkit.cli.output.destination import Output, Row, TableLayout
from vlkit.cli.output.imagefolder import obstacles
from vlkit.cli.output.record_formats import ImageFolder, Record
from vlkit.cli.output.sidecars import Sidecars
lazy from vlkit.cli.output.pages import CaptionPage

Written = tuple[Caption | Failure, str]  # with the hash of the picture, if a ledger needs it


class CaptionReport:
    def __init__(
        self,
        destination: Output,
        sources: CaptionSources | None,
        sidecars: Sidecars | None,
        html: Path | None,
        prefix: str,
    ) -> None:
        """With no `sources`, the run's fingerprint stands for every row, as with feature files."""
        self.destination, self.sources = destination, sources
        self.sidecars, self.html = sidecars, html
        self.prefix = prefix + " " if prefix[-1:].strip() else prefix
        self.page, self.tally = CaptionPage(), terminal.Tally()
        self._order: list[str] = []
        self._finished: set[str] = set()
        self._kept: list[tuple[str, str]] = []  # images and captions, for their sidecars
        self._stale: list[tuple[str, str]] = []

    def take_stock(self, images: list[str]) -> list[str]:
        """Take in what an earlier run finished, and return the images that still need a caption."""
        self._order = list(images)
        self.destination.keep(lambda r: self._name_of(r) if "caption" in r else None, self._review)
        if self._stale:
            terminal.say(f"{len(self._stale)} caption(s) are out of date, and are written anew.")
        if self.sidecars:
            self._update(self.sidecars)
        waiting = [image for image in images if image not in self._finished]
        if self.sidecars and not (self.destination.path or self.html):  # all that an image needs
            waiting = [image for image in images if not self.sidecars.is_kept(image)]
        self.tally.done = max(len(images) - len(waiting), len(self._finished))
        if self.tally.done:
            terminal.say(f"Keeping the captions that {self.tally.done} image(s) already have.")
        return waiting

    def _name_of(self, record: Record) -> str:
        assert self.destination.format
        return self.destination.format.name_of(record["image"])

    def _review(self, row: Row) -> Row | None:
        format, image = self.destination.format, row.record["image"]
        assert format
        source = row.source
        if self.sources:
            image, holds = self.sources.name_now(image, source)
            if not holds:
                self._stale.append((image, row.record["caption"]))
                return None
            source = source | {"place": self.sources.place_of(image)}
            format.check([image])
        if image in self._finished:
            return None
        self._finished.add(image)
        record = row.record | {"image": image}
        if self.sidecars:
            self._kept.append((image, record["caption"]))
        if self.html:
            self.page.add_record(record, source.get("explanation"))
        is_same = image == row.record["image"]
        entry = row.entry if is_same else format.renamed(row.entry, row.record, image)
        return Row(entry, record, self._name_of(record), source)

    def _update(self, sidecars: Sidecars) -> None:
        for image, caption in self._stale:
            sidecars.retract(image, caption)
        for image, caption in self._kept:
            if os.path.isfile(image) and (cause := sidecars.write(image, caption)):
                self.tally.failure(f"{image}: {cause}")

    def unfinished(self, everything: Iterable[Caption | Failure]) -> Iterable[Written]:
        """For images whose names are known only as they come."""
        earlier = set(self._finished)
        for result in everything:
            self._order += [str(result.image)] if self.destination.is_resuming else []
            if result.image not in earlier:
                yield result, ""

    def write(self, results: Iterable[Written], total: int | None) -> None:
        destination = self.destination
        with (
            destination.writing(_TABLE) as write,
            terminal.progress("Captioning", total) as advance,
        ):
            for result, content in results:
                record, why = self._record(result), getattr(result, "explanation", None)
                if "error" in record:
                    self.tally.failure(f"{result.image}: {record['error']}")
                else:
                    self.tally.done += 1
                    self._finished.add(record["image"])
                    self._note(record, content, why and why._asdict())
                write(record)
                if self.html:
                    self.page.add_record(record, why)
                advance(1)
        format = destination.format
        if format:
            destination.put_in_order(self._name_of, map(format.name_of, self._order))
        if self.html:
            self.page.write(self.html, self._order)
        if isinstance(format, ImageFolder) and destination.ledger and destination.path:
            rows = [format.name_of(image) for image in sorted(self._finished)]
            for cause in obstacles(destination.path, rows) if rows else []:
                terminal.say(
                    f"`datasets` will not load {destination.path} whole: {cause}", "yellow"
                )

    def _note(self, record: Record, content: str, explanation: Record | None) -> None:
        if ledger := self.destination.ledger:
            source = self.sources.describe(record["image"], content) if self.sources else {}
            shown = {"explanation": explanation} if explanation else {}  # for a later run's page
            ledger.add(self._name_of(record), source | shown)

    def _record(self, result: Caption | Failure) -> Record:
        """Writes the sidecar too, since the record tells whether that worked."""
        record = as_record(result, self.prefix)
        if self.sidecars and "caption" in record:
            if cause := self.sidecars.write(str(result.image), record["caption"]):
                return as_record(Failure(cause, result.image))
        return record


def _row(record: Record) -> list[str | Text]:
    if "error" in record:
        return [record["image"], terminal.plain(record["error"], "red"), "", "error"]
    captions = [record, *record.get("alternatives", [])]
    return [
        record["image"],
        Text("\n").join(terminal.plain(entry["caption"]) for entry in captions),
        f"{record['score']:.2f}",
        terminal.plain(record["status"], "" if record["status"] == "ok" else "yellow"),
    ]


_TABLE = TableLayout({"Image": 13, "Caption": 20, "Score": 4, "Status": 6}, _row)
