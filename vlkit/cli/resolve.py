"""`vlkit resolve`."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from vlkit.cli.output import terminal
from vlkit.cli.output.destination import (
    HtmlOption,
    Output,
    OutputOption,
    OverwriteOption,
    ResumeOption,
    TableLayout,
)
from vlkit.cli.output.earlier_answers import EarlierAnswers
from vlkit.cli.output.record_formats import JsonLines, Record
from vlkit.errors import DataError, ImageError
from vlkit.resolution.results import as_record
from vlkit.storage.guard import STANDARD_INPUT
from vlkit.vision.files import find_images
lazy from vlkit.cli.live import serve
lazy from vlkit.cli.output.pages import DialoguePage
lazy from vlkit.data.dialogue import Dialogue, name_images
lazy from vlkit.data.dialogue_files import scan_dialogues
lazy from vlkit.data.image_fields import METADATA, Fields, read_fields, with_fields
lazy from vlkit.resolution.resolver import Resolver


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


class Method(StrEnum):
    MEMORY = "memory"
    PLAIN = "plain"


def resolve(
    context: typer.Context,
    dialogue: Annotated[
        Path, typer.Argument(help="A transcript, JSON or JSON Lines; '-' for a live chat on stdin.")
    ],
    images: Annotated[
        list[Path] | None, typer.Option(help="A candidate image or a folder of them. Repeatable.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="What the images show, such as 'dogs'.")] = None,
    model: Annotated[str | None, typer.Option(help="A resolver's folder or Hub id.")] = None,
    method: Annotated[Method, typer.Option(help="'plain' is the paper's.")] = Method.MEMORY,
    find_mentions: Annotated[
        bool, typer.Option("--find-mentions", help="Find them even where they are given.")
    ] = False,
    acknowledge: Annotated[
        bool, typer.Option("--acknowledge", help="In a live chat, end each reply with a line.")
    ] = False,
    format: Annotated[
        Format | None, typer.Option(help="A table by default, or JSON Lines with -o.")
    ] = None,
    out: OutputOption = None,
    html: HtmlOption = None,
    resume: ResumeOption = False,
    overwrite: OverwriteOption = False,
    device: terminal.Device = None,
) -> None:
    """Tell which image each mention in a dialogue means."""
    is_live, tally = str(dialogue) == "-", terminal.Tally()
    is_json = format == Format.JSONL if format else out is not None or acknowledge
    destination = Output(out, JsonLines("dialogue") if is_json else None, resume, overwrite)
    guard = context.with_resource(destination.guard)
    destination.depends_on({"--method": method, "--topic": topic, "--find-mentions": find_mentions})
    if is_live and (html or resume):
        raise DataError("--html and --resume need a file of dialogues, not a live chat")
    if acknowledge and not (is_live and is_json):
        raise DataError("--acknowledge is for a live chat ('-') in JSON Lines")
    named = name_images(find_images(images or []))
    if images and not named:
        raise DataError(f"there are no images in {', '.join(map(str, images))}")
    fields = read_fields(images or [], named)
    answers = [out] if out and destination.is_own() else []  # they may lie among the chats
    entries = [] if is_live else scan_dialogues(dialogue, named, skip=answers)
    usable = _usable(entries, dialogue, topic, find_mentions, tally)
    dialogues = [_with_fields(entry, named, fields) for entry in usable]
    if not (is_live or dialogues):
        tally.exit()
        raise DataError(f"{dialogue}: there are no dialogues in it")
    paths = {*named.values(), *(path for entry in dialogues for path in entry.images.values())}
    metadata = [folder / name for folder in images or [] for name in METADATA]
    guard.reads([STANDARD_INPUT if is_live else dialogue, *paths, *filter(Path.is_file, metadata)])
    destination.claim(html)

    terminal.allow_large_images()
    resolver = Resolver.from_pretrained(model, device=device, method=method.value)
    destination.depends_on({"--model": resolver.folder} | _bases(resolver))
    earlier = EarlierAnswers(destination, dialogues)
    unreadable = _embed(resolver, sorted(paths), tally)
    if is_live:
        readable = {name: path for name, path in named.items() if path not in unreadable}
        chat = resolver.conversation(with_fields(readable, fields), topic=topic)
        with destination.writing(_TABLE, live=True) as write:
            serve(resolver, chat, write, acknowledge, tally)
        return tally.exit()

    page = DialoguePage() if html else None
    total = sum(len(entry.turns) for entry in dialogues)
    with destination.writing(_TABLE) as write, terminal.progress("Resolving", total) as advance:
        for entry in (_without(entry, unreadable) for entry in dialogues):
            if not entry.images:
                tally.failure(f"dialogue {entry.id}: none of its images could be read")
                continue
            if earlier.is_finished(entry.id) and not page:
                advance(len(entry.turns))
                tally.done += 1
                continue
            records, turn, rows = [], 0, 0
            earlier.note(entry.id)
            for resolution in resolver.resolve(entry):
                if not earlier.has(record := as_record(entry.id, resolution)):
                    write(record)
                rows += 1
                records += [record] if page else []
                advance(resolution.turn - turn)
                turn = resolution.turn
            earlier.note(entry.id, rows)
            advance(len(entry.turns) - turn)
            tally.done += 1
            if page:
                page.add(entry, records)
    earlier.put_in_order()
    if page and html:
        page.write(html)
    tally.exit()


def _bases(resolver: Resolver) -> dict[str, str | Path]:
    """The pretrained models as they were loaded, since a config need not pin them."""
    models, crdg = resolver.models, resolver.models.crdg.config
    bases: dict[str, str | Path] = {
        "the backbone": models.backbone_revision,
        "the language model": crdg.revision or Path(crdg.language_model),
    }
    if reader := models.reader and models.reader.config:
        bases["the reader's encoder"] = reader.revision or Path(reader.encoder)
    return bases


def _usable(
    entries: Iterable[Dialogue | DataError],
    path: Path,
    topic: str | None,
    find: bool,
    tally: terminal.Tally,
) -> Iterator[Dialogue]:
    ids: set[str] = set()
    for entry in entries:
        if isinstance(entry, DataError):
            tally.failure(str(entry))
        elif entry.id in ids:
            tally.failure(f"{path}: an earlier dialogue also has the id '{entry.id}'")
        elif not entry.images:
            tally.failure(f"{path}: dialogue {entry.id} has no images; name some with --images")
        else:
            ids.add(entry.id)
            turns = [t.model_copy(update={"mentions": None}) if find else t for t in entry.turns]
            yield entry.model_copy(update={"topic": entry.topic or topic, "turns": turns})


def _with_fields(dialogue: Dialogue, named: dict[str, Path], fields: dict[str, Fields]) -> Dialogue:
    """Those of `--images`, under the dialogue's name for each file. Its own come first."""
    by_file = {named[name]: own for name, own in fields.items()}
    found = {name: by_file[file] for name, file in dialogue.images.items() if file in by_file}
    for name, own in dialogue.image_fields.items():
        found[name] = found.get(name, {}) | own
    return dialogue.model_copy(update={"image_fields": found})


def _embed(resolver: Resolver, paths: list[Path], tally: terminal.Tally) -> set[Path]:
    """Fill the feature store, and return the images that cannot be read."""
    with terminal.progress("Reading images", len(paths)) as advance:
        results = resolver.models.embed_images(paths, advance)
    bad = {path: r for path, r in zip(paths, results, strict=True) if isinstance(r, ImageError)}
    for error in bad.values():
        tally.failure(str(error))
    return set(bad)


def _without(dialogue: Dialogue, unreadable: set[Path]) -> Dialogue:
    images = {name: path for name, path in dialogue.images.items() if path not in unreadable}
    turns = [turn.keeping_images(images) for turn in dialogue.turns]
    return dialogue.model_copy(update={"images": images, "turns": turns})


def _row(record: Record) -> list[str | Text]:
    taken = [entry for entry in record["ranking"] if entry["image"] in record["referents"]]
    status = record["status"]
    return [
        f"{record['dialogue']}:{record['turn']}",
        record["mention"],
        record["description"],
        terminal.plain(", ".join(record["referents"]), "bold"),
        f"{sum(entry['probability'] for entry in taken):.0%}" if taken else "",
        terminal.plain(status, "" if status == "resolved" else "yellow"),
    ]


_TABLE = TableLayout(
    {"Turn": 6, "Mention": 10, "Description": 13, "Image": 8, "P": 4, "Status": 7}, _row
)
