"""Self-contained HTML pages for reviewing results."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from vlkit.captioning.results import Explanation
from vlkit.cli.output.record_formats import Record
from vlkit.data.dialogue import Dialogue
from vlkit.errors import ImageError
from vlkit.storage import atomic_through_links
from vlkit.vision.images import open_image

_RANKED_SHOWN = 5
_SCREEN_SIDE = 12  # rows, and pictures in each, that are drawn


def thumbnail(path: str | Path, side: int) -> dict[str, Any] | None:
    try:
        image = open_image(path, min_side=side // 2)
    except ImageError:
        return None
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=70)
    uri = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return {"uri": uri, "width": image.width, "height": image.height}


def _render(template: str, path: Path, **values: Any) -> None:
    """Thumbnails are made as the page streams out, so they are never all in memory."""
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)
    pieces = environment.get_template(template).generate(thumbnail=thumbnail, **values)
    with (
        atomic_through_links(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace") as file,
    ):
        file.writelines(pieces)


class CaptionPage:
    def __init__(self) -> None:
        self.records: list[Record] = []

    def add_record(self, record: Record, explanation: Explanation | Record | None) -> None:
        self.records.append(record | {"explanation": explanation})

    def write(self, path: Path, images: list[str]) -> None:
        """Captions that are as certain come in the order of `images`."""
        places = {image: place for place, image in enumerate(images)}

        def certainty(record: Record) -> tuple[bool, bool, float, int]:
            is_ok, place = record.get("status") == "ok", places.get(record["image"], -1)
            return "error" not in record, is_ok, record.get("score", 0), place

        _render("captions.html", path, records=sorted(self.records, key=certainty))


class DialoguePage:
    def __init__(self) -> None:
        self.dialogues: list[dict[str, Any]] = []
        self.pictures: dict[Path, int] = {}  # each goes into the page once, as a CSS class

    def add(self, dialogue: Dialogue, records: list[Record]) -> None:
        turns: list[dict[str, Any]] = [{"turn": turn, "mentions": []} for turn in dialogue.turns]

        def picture(name: str | None) -> int | None:
            path = None if name is None else dialogue.images[name]
            return None if path is None else self.pictures.setdefault(path, len(self.pictures))

        for record in records:
            ranking = record["ranking"][: max(_RANKED_SHOWN, len(record["referents"]))]
            ranking = [entry | {"picture": picture(entry["image"])} for entry in ranking]
            turns[record["turn"]]["mentions"].append(record | {"ranking": ranking})
        screen: list[list[tuple[str | None, int | None]]] = []
        for entry in turns:
            if (shown := entry["turn"].shown) is not None:
                rows = (row[:_SCREEN_SIDE] for row in shown[:_SCREEN_SIDE])
                screen = [[(name, picture(name)) for name in row] for row in rows]
            entry["screen"] = screen
            entry["taken"] = {name for own in entry["mentions"] for name in own["referents"]}
            entry["pieces"] = _pieces(entry["turn"].text, entry["mentions"])
        self.dialogues.append({"id": dialogue.id, "turns": turns})

    def write(self, path: Path) -> None:
        _render("dialogues.html", path, dialogues=self.dialogues, pictures=self.pictures)


def _pieces(text: str, mentions: list[Record]) -> list[tuple[str, bool]]:
    """The text in runs, each either inside a mention or not."""
    edges = sorted({0, len(text), *(m[edge] for m in mentions for edge in ("start", "end"))})
    return [
        (text[start:end], any(m["start"] <= start < m["end"] for m in mentions))
        for start, end in zip(edges, edges[1:], strict=False)
    ]
