"""Where captions go: the results file or the terminal, sidecars, and the review page."""

import os
from collections.abc import Iterable
from pathlib import Path

from rich.text import Text

from vlkit.captioning.results import Caption, Failure
from vlkit.cli.output import terminal
from vlkit.cli.output.destination import Output, TableLayout
from vlkit.cli.output.record_formats import Record
from vlkit.cli.output.sidecars import Sidecars


class CaptionReport:
    def __init__(
        self, destination: Output, sidecars: Sidecars | None, html: Path | None, prefix: str
    ) -> None:
        from vlkit.cli.output.pages import CaptionPage

        self.destination, self.sidecars, self.html = destination, sidecars, html
        self.prefix = prefix + " " if prefix[-1:].strip() else prefix
        self.page, self.tally = CaptionPage(), terminal.Tally()
        self._finished: set[str] = set()

    def has(self, image: str) -> bool:
        return os.path.abspath(image) in self._finished

    def take_stock(self, images: list[str]) -> list[str]:
        """Take in what an earlier run finished, and return the images that still need a caption."""
        for record in self.destination.earlier(lambda record: "caption" in record):
            image = record["image"]
            self._finished.add(os.path.abspath(image))
            if self.sidecars and os.path.isfile(image):
                if cause := self.sidecars.write(image, record["caption"]):
                    self.tally.failure(f"{image}: {cause}")
            if self.html:
                self.page.add_record(record)
        waiting = [image for image in images if not self.has(image)]
        if self.sidecars and not (self.destination.path or self.html):  # all that an image needs
            waiting = [image for image in images if not self.sidecars.is_kept(image)]
        if skipped := len(images) - len(waiting):
            terminal.say(f"Keeping the captions that {skipped} image(s) already have.")
        self.tally.done = max(skipped, len(self._finished))
        return waiting

    def write(self, results: Iterable[Caption | Failure], total: int | None) -> None:
        writing = self.destination.writing(_TABLE)
        with writing as write, terminal.progress("Captioning", total) as advance:
            for result in results:
                record = self._record(result)
                if "error" in record:
                    self.tally.failure(f"{result.image}: {record['error']}")
                else:
                    self.tally.done += 1
                write(record)
                if self.html:
                    self.page.add_record(record, getattr(result, "explanation", None))
                advance(1)
        if self.html:
            self.page.write(self.html)

    def _record(self, result: Caption | Failure) -> Record:
        """Writes the sidecar too, since the record tells whether that worked."""
        if isinstance(result, Failure):
            return {"image": result.image, "error": result.error}
        best, *others = (
            {"caption": self.prefix + text, "score": round(score, 4)}
            for text, score in [(result.caption, result.score), *result.alternatives]
        )
        if self.sidecars and (
            cause := self.sidecars.write(str(result.image), str(best["caption"]))
        ):
            return {"image": result.image, "error": cause}
        record = {"image": result.image, **best, "status": result.status}
        return record | ({"alternatives": others} if others else {})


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
