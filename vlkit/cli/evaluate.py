"""`vlkit evaluate`."""

from collections import Counter
from enum import StrEnum
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer

from vlkit.cli.output import terminal
from vlkit.cli.output.destination import (
    OverwriteOption,
    opening_of,
    unless,
    write_whole,
)
from vlkit.cli.output.record_formats import json_line
from vlkit.errors import DataError, some_of
from vlkit.storage.guard import Guard
lazy from vlkit.data.answers import read_answers
lazy from vlkit.data.captions import locate_images, read_captions
lazy from vlkit.data.dialogue_files import read_dialogues
lazy from vlkit.data.predictions import read_predictions
lazy from vlkit.loading.backbone import BackboneName
lazy from vlkit.metrics.bootstrap import RESAMPLES, paired_bootstrap
lazy from vlkit.metrics.captions import NAMES, score_captions
lazy from vlkit.metrics.image_text import match_captions, text_similarity
lazy from vlkit.metrics.meteor import meteor as score_meteor
lazy from vlkit.metrics.references import ReferenceScores
lazy from vlkit.metrics.tokenizer import is_tokenized, tokenize
lazy from vlkit.runtime.hardware import choose_device
lazy from vlkit.text.encoder import TextEncoder

app = typer.Typer(help="Score captions or resolved references.", no_args_is_help=True)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format")]
Subset = Annotated[bool, typer.Option("--subset", help="Score only what has a prediction.")]


@app.command()
def captions(
    context: typer.Context,
    predictions: Annotated[Path, typer.Option(help="One caption an image, in any caption format.")],
    references: Annotated[Path, typer.Option(help="A caption file, or a data set's folder.")],
    format: FormatOption = Format.TABLE,
    split: Annotated[str | None, typer.Option(help="train, validation or test.")] = None,
    subset: Subset = False,
    baseline: Annotated[Path | None, typer.Option(help="Predictions to compare with.")] = None,
    per_image: Annotated[Path | None, typer.Option(help="Write each image's scores here.")] = None,
    overwrite: OverwriteOption = False,
    tokenized: Annotated[bool, typer.Option("--tokenized", help="Split at spaces alone.")] = False,
    meteor: Annotated[bool, typer.Option("--meteor", help="Needs Java and the extra.")] = False,
    match: Annotated[
        bool, typer.Option("--match", help="Also match captions to the image files.")
    ] = False,
    device: terminal.Device = None,
) -> None:
    """BLEU, ROUGE-L and CIDEr-D, as pycocoevalcap computes them."""
    guard = context.with_resource(Guard())
    guard.reads([predictions, references, baseline])
    if per_image:
        guard.claim(per_image, unless(overwrite), lambda path: b'"cider_d": ' in opening_of(path))
    images = [i for i in read_captions(references) if i.captions and split in (None, i.split)]
    if not images or any(image.name is None for image in images):
        raise DataError(f"{references} has no named images" + (f" in '{split}'" if split else ""))
    splits = Counter(image.split or "no split" for image in images)
    if len(splits) > 1:
        counts = ", ".join(f"{name} ({count:,} images)" for name, count in splits.items())
        terminal.say(f"Without --split, these are scored together: {counts}.", "yellow")
    written = read_predictions(predictions, images, subset)
    scored, texts = [images[place] for place in written], list(written.values())
    gold = [image.captions for image in scored]
    tokenized = tokenized or (not baseline and is_tokenized([*texts, *chain(*gold)]))
    tokenizer = str.split if tokenized else tokenize
    scores = score_captions(texts, gold, tokenizer)
    corpus, each = scores.corpus, scores.per_image
    if meteor:
        corpus["meteor"], each["meteor"] = score_meteor(texts, gold)
    if match:
        locate_images(scored, references)
        guard.reads(image.image for image in scored if isinstance(image.image, Path))
        if absent := [str(image.name) for image in scored if image.image is None]:
            raise DataError(f"--match needs the images beside {references}: {some_of(absent)}")
        each["match"], found = match_captions(
            texts, [i.image or b"" for i in scored], device=device
        )
        corpus |= {"match": mean(each["match"]), "recall_at_1": mean(found)}

    summary: dict[str, Any] = {"count": len(scored), **corpus}
    summary |= {"references": sum(map(len, gold)), "unscored": len(images) - len(scored)}
    summary["tokenizer"] = "ready-made" if tokenized else "Penn Treebank"
    if len(splits) > 1:
        summary["splits"] = Counter(image.split or "no split" for image in scored)
    if baseline:
        other = read_predictions(baseline, images, subset)
        if differing := [
            str(images[place].name) for place in sorted(other.keys() ^ written.keys())
        ]:
            raise DataError(f"only one of the two runs has captions for {some_of(differing)}")
        theirs = score_captions(list(other.values()), gold, tokenizer)
        differences = paired_bootstrap(scores.statistics, theirs.statistics, scores.from_sum)
        summary["comparison"] = {
            name: {"baseline": theirs.corpus[name], **difference._asdict()}
            for name, difference in zip(NAMES, differences, strict=True)
        }
    if per_image:
        rows = (
            {"image": image.name, "caption": text} | {name: own[row] for name, own in each.items()}
            for row, (image, text) in enumerate(zip(scored, texts, strict=True))
        )
        write_whole(per_image, "".join(f"{json_line(row)}\n" for row in rows))

    terminal.say(
        f"Scored {len(scored):,} of {len(images):,} images against {summary['references']:,} "
        f"references, with {summary['tokenizer']} tokens. "
        "CIDEr-D's frequencies come from those references."
        + (f" Intervals are from {RESAMPLES:,} paired resamples of the images." if baseline else "")
    )
    if format == Format.JSON:
        return print(json_line(summary))
    table = [[name, f"{value:.4f}", *_compared(summary, name)] for name, value in corpus.items()]
    more = ["Baseline", "Difference", "95% interval", "p"] if baseline else []
    terminal.print_table(["Metric", "Score", *more], table)


def _compared(summary: dict[str, Any], name: str) -> list[str]:
    if name not in summary.get("comparison", {}):
        return []
    baseline, difference, low, high, p = summary["comparison"][name].values()
    return [f"{baseline:.4f}", f"{difference:+.4f}", f"{low:+.4f} to {high:+.4f}", f"{p:.3f}"]


@app.command()
def references(
    predictions: Annotated[Path, typer.Option(help="What `vlkit resolve` wrote, as JSON Lines.")],
    references: Annotated[Path, typer.Option(help="The dialogues, with gold referents.")],
    format: FormatOption = Format.TABLE,
    subset: Subset = False,
    similarity: Annotated[
        bool, typer.Option("--similarity", help="Also compare descriptions by their embeddings.")
    ] = False,
    device: terminal.Device = None,
) -> None:
    """Accuracy, MRR, NDCG and calibration, and how good the spans and descriptions are."""
    dialogues, scores = read_dialogues(references), ReferenceScores()
    if not any(turn.mentions for dialogue in dialogues for turn in dialogue.turns):
        raise DataError(f"{references} has no gold mentions to score against")
    for dialogue, answers in read_answers(predictions, dialogues, subset):
        scores.add(dialogue, answers)
    summary = scores.summary()
    if similarity and scores.descriptions:
        encoder = TextEncoder(BackboneName().fetch(), choose_device(device))
        summary["description_similarity"] = text_similarity(scores.descriptions, encoder)

    terminal.say(
        f"Scored {summary['count']:,} single-image mentions in {summary['dialogues']:,} of "
        f"{len(dialogues):,} dialogues; "
        f"the {summary['unanswered']:,} without an answer count as wrong."
    )
    if format == Format.JSON:
        return print(json_line(summary))
    bounds = summary.pop("intervals", {})
    rows = [
        [name, f"{value:.3f}", "{:.3f} to {:.3f}".format(*bounds[name]) if name in bounds else ""]
        for name, value in summary.items()
        if isinstance(value, float)
    ]
    terminal.print_table(["Metric", "Score", "95% interval over dialogues"], rows)
