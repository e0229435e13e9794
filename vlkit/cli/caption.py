"""`vlkit caption`."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from vlkit.captioning.results import Caption, Failure
from vlkit.cli import output, terminal
from vlkit.cli.output import Output, Record, TableLayout
from vlkit.cli.sidecars import Sidecars
from vlkit.errors import DataError, explain
from vlkit.vision.files import find_images

if TYPE_CHECKING:
    from vlkit.captioning.captioner import Captioner

_SEARCH = "Search"


def caption(
    paths: Annotated[list[Path], typer.Argument(help="Images, and folders of them.")],
    model: Annotated[
        str | None, typer.Option(help="A vlkit or transformers captioner: a folder or a Hub id.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="For a transformers model.")] = None,
    format: output.FormatOption = None,
    out: output.OutputOption = None,
    sidecar: Annotated[bool, typer.Option("--sidecar", help="Write a.txt beside a.jpg.")] = False,
    html: output.HtmlOption = None,
    resume: output.ResumeOption = False,
    overwrite: output.OverwriteOption = False,
    device: terminal.Device = None,
    beams: Annotated[int | None, typer.Option(help="1 is greedy.", rich_help_panel=_SEARCH)] = None,
    n_best: Annotated[int, typer.Option(help="Captions an image.", rich_help_panel=_SEARCH)] = 1,
    max_words: Annotated[int | None, typer.Option(rich_help_panel=_SEARCH)] = None,
    sample: Annotated[bool, typer.Option("--sample", rich_help_panel=_SEARCH)] = False,
    temperature: Annotated[
        float, typer.Option(help="For --sample.", rich_help_panel=_SEARCH)
    ] = 1.0,
    seed: Annotated[int, typer.Option(help="For --sample.", rich_help_panel=_SEARCH)] = 0,
) -> None:
    """Write a caption for each image."""
    destination, tally = Output(out, format, resume, overwrite), terminal.Tally()
    destination.check_page(html)
    if not any(map(os.path.exists, paths)):
        raise DataError(f"{paths[0]}: no such file or directory")
    images = list({os.path.abspath(path): str(path) for path in find_images(paths)}.values())
    if not images and model is None:
        raise DataError(f"there are no images in {', '.join(map(str, paths))}")

    from vlkit.captioning.captioner import Captioner
    from vlkit.cli.pages import CaptionPage

    terminal.allow_large_images()
    search = {"n_best": n_best, "max_words": max_words, "temperature": temperature, "seed": seed}
    captioner = Captioner.from_pretrained(
        model,
        device=device,
        prompt=prompt,
        explanations=html is not None,
        sample=sample,
        **search | ({} if beams is None else {"beams": beams}),
    )
    if captioner.reads_features and (sidecar or html):
        raise DataError("--sidecar and --html need images, and this model reads feature files")
    if not images and not captioner.reads_features:
        raise DataError(f"there are no images in {', '.join(map(str, paths))}")

    page = CaptionPage() if html else None
    sidecars = Sidecars(images, overwrite) if sidecar else None
    has_row = set()
    for record in destination.earlier("image", lambda record: "caption" in record):
        has_row.add(os.path.abspath(record["image"]))
        if sidecars and os.path.isfile(record["image"]):
            sidecars.write(record["image"], record["caption"])
        if page:
            page.add_record(record)
    waiting = [image for image in images if os.path.abspath(image) not in has_row]
    if sidecars and not (out or html):  # then a sidecar is all that an image needs
        waiting = [image for image in images if not sidecars.is_kept(image)]
    if skipped := len(images) - len(waiting):
        terminal.say(f"Keeping the captions that {skipped} image(s) already have.")
    tally.done = max(skipped, len(has_row))

    total = None if captioner.reads_features else len(waiting)
    with destination.writing(_TABLE) as write, terminal.progress("Captioning", total) as advance:
        for result in _results(captioner, paths, waiting, has_row):
            if sidecars and isinstance(result, Caption):
                result = _write_sidecar(sidecars, result)
            if isinstance(result, Failure):
                tally.failure(f"{result.image}: {result.error}")
            else:
                tally.done += 1
            write(record := _record(result))
            if page:
                page.add_record(record, result.explanation if isinstance(result, Caption) else None)
            advance(1)
    if page and html:
        page.write(html)
    if not (tally.done or tally.failed):
        raise DataError(f"there are no feature files in {', '.join(map(str, paths))}")
    tally.exit()


def _results(
    captioner: "Captioner", paths: list[Path], images: Iterable[str], finished: set[str]
) -> Iterator[Caption | Failure]:
    if not captioner.reads_features:
        return captioner(images)
    results = chain.from_iterable(map(captioner.from_features, paths))
    return (result for result in results if os.path.abspath(str(result.image)) not in finished)


def _write_sidecar(sidecars: Sidecars, result: Caption) -> Caption | Failure:
    image = str(result.image)
    if image in sidecars.clashes:
        return Failure(sidecars.clashes[image], image)
    try:
        sidecars.write(image, result.caption)
    except OSError as error:
        return Failure(f"cannot write its sidecar: {explain(error)}", image)
    return result


def _record(result: Caption | Failure) -> Record:
    if isinstance(result, Failure):
        return {"image": result.image, "error": result.error}
    score = round(result.score, 4)
    record: Record = {"image": result.image, "caption": result.caption, "score": score}
    others = [{"caption": text, "score": round(score, 4)} for text, score in result.alternatives]
    return record | {"status": result.status} | ({"alternatives": others} if others else {})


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
