"""`vlkit caption`."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from vlkit.captioning.results import Caption, Failure
from vlkit.cli import caption_inputs
from vlkit.cli.caption_inputs import Inputs
from vlkit.cli.output import record_formats, terminal
from vlkit.cli.output.caption_report import CaptionReport, Written
from vlkit.cli.output.caption_sources import CaptionSources, content_of
from vlkit.cli.output.destination import (
    HtmlOption,
    Output,
    OutputOption,
    OverwriteOption,
    ResumeOption,
)
from vlkit.cli.output.sidecars import Sidecars
from vlkit.cli.team import Team
from vlkit.errors import DataError, some_of
from vlkit.storage.guard import STANDARD_INPUT
lazy from vlkit.captioning.captioner import Captioner
lazy from vlkit.vision.bottom_up import feature_files
lazy from vlkit.vision.images import ImageSource


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"
    COCO = "coco"
    IMAGEFOLDER = "imagefolder"


def _search(*names: str, help: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Search")


def _input(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Other inputs")


def caption(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Images, and folders of them; '-' reads their paths from stdin."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A vlkit or transformers captioner: a folder or a Hub id.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="For a transformers model.")] = None,
    names: Annotated[
        Path | None, typer.Option(help="Your own words for captions to use, a name a line.")
    ] = None,
    distinct: Annotated[
        bool, typer.Option("--distinct", help="Set each photo apart from the rest of its folder.")
    ] = False,
    prefix: Annotated[str, typer.Option(help="Put this before each caption.")] = "",
    format: Annotated[
        Format | None, typer.Option(help="A table by default, or what suits the name after -o.")
    ] = None,
    out: OutputOption = None,
    sidecar: Annotated[bool, typer.Option("--sidecar", help="Write a.txt beside a.jpg.")] = False,
    html: HtmlOption = None,
    resume: ResumeOption = False,
    overwrite: OverwriteOption = False,
    device: terminal.Device = None,
    lists: Annotated[list[Path] | None, _input("--list", help="A file with a path a line.")] = None,
    exclude: Annotated[
        list[str] | None, _input(help="Leave out files and folders that match this glob.")
    ] = None,
    dataset: Annotated[str | None, _input(help="A Hub id, a folder or a Parquet file.")] = None,
    split: Annotated[str | None, _input(help="Of --dataset; all by default.")] = None,
    column: Annotated[str | None, _input(help="Of --dataset, if it is not plain which.")] = None,
    beams: Annotated[int | None, _search(help="1 is greedy.")] = None,
    n_best: Annotated[int, _search(help="Captions an image.")] = 1,
    max_words: Annotated[int | None, _search()] = None,
    sample: Annotated[bool, _search("--sample")] = False,
    temperature: Annotated[float, _search(help="For --sample.")] = 1.0,
    seed: Annotated[int, _search(help="For --sample.")] = 0,
) -> None:
    """Write a caption for each image."""
    format = format or _format_for(out)
    destination = Output(out, _writer_of(format, out), resume, overwrite)
    guard = context.with_resource(destination.guard)
    guard.reads([*(lists or []), dataset])
    guard.reads([STANDARD_INPUT] if Path("-") in [*(paths or []), *(lists or [])] else [])
    destination.depends_on(
        {
            "--format": format,
            "--prompt": prompt,
            "--names": names,
            "--prefix": prefix,
            "--distinct": distinct,
            "--beams": beams,
            "--n-best": n_best,
            "--max-words": max_words,
            "--sample": sample,
            "--temperature": temperature,
            "--seed": seed,
        }
    )
    needs_files = sidecar or html is not None or format in (Format.COCO, Format.IMAGEFOLDER)
    if n_best > 1 and format in (Format.CSV, Format.IMAGEFOLDER):
        raise DataError(f"{format} holds one caption an image; use --format jsonl for --n-best")
    if dataset is None:
        if split or column:
            raise DataError("--split and --column go with --dataset")
        paths = caption_inputs.named_paths(paths or [], lists or [])
        inputs = caption_inputs.from_paths(paths, exclude or [])
    elif paths or lists or needs_files:
        raise DataError("--dataset takes no other images, and writes a table, JSON Lines or CSV")
    else:
        inputs = caption_inputs.from_dataset(dataset, split, column, exclude or [])
    nothing = DataError(f"there are no images in {dataset or some_of(list(map(str, paths or [])))}")
    if not inputs.groups and model is None:
        raise nothing
    if destination.format:
        destination.format.check(inputs.groups)
    guard.reads(inputs.groups if dataset is None else [inputs.named_files])
    sidecars = Sidecars(inputs.groups, overwrite) if sidecar else None

    def claim() -> None:
        destination.claim(html)
        guard.writes(sidecars.to_write() if sidecars else [], lambda path: None)

    team = Team(device)
    team.from_leader(claim)

    terminal.allow_large_images()
    search: dict[str, Any] = {} if beams is None else {"beams": beams}
    captioner = Captioner.from_pretrained(
        model,
        device=team.device,
        prompt=prompt,
        names=names,
        explanations=html is not None,
        sample=sample,
        n_best=n_best,
        max_words=max_words,
        temperature=temperature,
        seed=seed,
        **search,
    )
    needs_images = sidecar or html or distinct or exclude or dataset or format == Format.IMAGEFOLDER
    if captioner.reads_features and needs_images:
        raise DataError("this model reads feature files, and those options need images")
    if distinct:
        captioner.distinct([])  # a model that cannot do it says so before any file is touched
    if not inputs.groups and not captioner.reads_features:
        raise nothing

    destination.depends_on({"--model": captioner.folder})
    sources = CaptionSources(inputs, distinct, out) if out and destination.ledger else None
    if captioner.reads_features:
        files = [file for path in paths or [] for file in feature_files(path) if file.exists()]
        destination.depends_on({"the features": [[file.name, file] for file in files]})
        inputs, sources = Inputs({}), None
    report = CaptionReport(destination, sources, sidecars, html, prefix)
    waiting = team.from_leader(lambda: report.take_stock(list(inputs.groups)))
    results: Iterable[Written]
    if captioner.reads_features:  # quick enough for one process
        everything = chain.from_iterable(map(captioner.from_features, paths or []))
        results = report.unfinished(everything) if team.is_leader else []
    else:
        results = team.in_order(
            lambda own: _write(captioner, inputs, own, distinct, sources is not None), waiting
        )
    if not team.is_leader:
        for _ in results:
            pass
        return
    report.write(results, None if captioner.reads_features else len(waiting))
    if not (report.tally.done or report.tally.failed):
        raise nothing
    report.tally.exit()


def _format_for(out: Path | None) -> Format:
    if out is None:
        return Format.TABLE
    if out.name == "metadata.jsonl":
        return Format.IMAGEFOLDER
    return Format.CSV if out.suffix.lower() == ".csv" else Format.JSONL


def _writer_of(format: Format, out: Path | None) -> record_formats.RecordFormat | None:
    return {
        Format.TABLE: None,
        Format.JSONL: record_formats.JsonLines("image"),
        Format.CSV: record_formats.Csv(),
        Format.COCO: record_formats.CocoResults(),
        Format.IMAGEFOLDER: record_formats.ImageFolder(out.parent if out else Path()),
    }[format]


def _write(
    captioner: Captioner, inputs: Inputs, names: Sequence[str], distinct: bool, hashing: bool
) -> Iterator[Written]:
    contents: deque[str] = deque()

    def load(name: str) -> ImageSource:
        """A photo is hashed before it is read, so one that changes in between is done again."""
        image = inputs.load(name)
        contents.append(content_of(image) if hashing else "")
        return image

    results: Iterable[Caption | Failure]
    if distinct:
        members = defaultdict(list)
        for name, group in inputs.groups.items():
            members[group].append(name)
        results = chain.from_iterable(
            captioner.distinct(map(load, own), among=map(inputs.load, members[group]))
            for group, own in groupby(names, inputs.groups.__getitem__)
        )
    else:
        results = captioner(map(load, names))
    for name, result in zip(names, results, strict=True):
        yield replace(result, image=name), contents.popleft()
