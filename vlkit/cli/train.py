"""`vlkit train`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import TaskID

from vlkit.cli.output import terminal
from vlkit.cli.output.destination import check_intent
lazy from vlkit.data.dialogue_files import read_dialogues
lazy from vlkit.training.captioner.recipe import CaptionerRecipe
lazy from vlkit.training.captioner.stages import train_captioner
lazy from vlkit.training.loop import Report
lazy from vlkit.training.resolver.reader_recipe import ReaderRecipe, train_reader
lazy from vlkit.training.resolver.recipe import ResolverRecipe, train_resolver
lazy from vlkit.training.run import RunOptions, read_recipe

app = typer.Typer(help="Train a model, or fine-tune a bundled one.", no_args_is_help=True)

Output = Annotated[Path, typer.Option("--output", "-o", help="The folder for the model.")]
Epochs = Annotated[int | None, typer.Option(min=0, help="Of the main stage.")]
Config = Annotated[Path | None, typer.Option(help="A recipe, in TOML or JSON.")]
Scratch = Annotated[
    bool, typer.Option("--from-scratch", help="Do not start from the bundled model.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the run in --output.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the model in --output.")]


@app.command()
def captioner(
    data: Annotated[list[Path], typer.Option(help="Photos with captions. Repeatable.")],
    output: Output,
    texts: Annotated[
        list[Path] | None, typer.Option(help="Captions that have no photos. Repeatable.")
    ] = None,
    features: Annotated[
        Path | None, typer.Option(help="Bottom-up TSV or NPZ features, in place of photos.")
    ] = None,
    epochs: Epochs = None,
    config: Config = None,
    from_scratch: Scratch = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    device: terminal.Device = None,
) -> None:
    """Train a captioner on photos with captions."""
    changes = _changes(
        from_scratch or (features is not None and not config), "cross_entropy", epochs
    )
    if features is not None:
        changes["regions"] = {"source": "imported"}
    recipe = read_recipe(config, CaptionerRecipe, changes)
    inputs = [config, features, *data, *(texts or [])]
    with _running(output, resume, overwrite, device, inputs) as options:
        train_captioner(recipe, options, data, texts or [], features)


@app.command()
def crdg(
    data: Annotated[list[Path], typer.Option(help="Dialogues with labelled mentions. Repeatable.")],
    output: Output,
    linking_data: Annotated[
        list[Path] | None, typer.Option(help="More dialogues, for the linker alone. Repeatable.")
    ] = None,
    epochs: Epochs = None,
    config: Config = None,
    from_scratch: Scratch = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    device: terminal.Device = None,
) -> None:
    """Train a resolver: its CRDG, mention finder and linker."""
    recipe = read_recipe(config, ResolverRecipe, _changes(from_scratch, "describing", epochs))
    dialogues, more = (
        [dialogue for path in paths for dialogue in read_dialogues(path)]
        for paths in (data, linking_data or [])
    )
    inputs = [config, *data, *(linking_data or [])]
    with _running(output, resume, overwrite, device, inputs) as options:
        train_resolver(recipe, options, dialogues, more)


@app.command()
def reader(
    output: Output,
    turns: Annotated[
        list[Path] | None, typer.Option(help="Marked turns: a file or a folder. Repeatable.")
    ] = None,
    screens: Annotated[
        list[Path] | None, typer.Option(help="Pictures with descriptions. Repeatable.")
    ] = None,
    epochs: Epochs = None,
    config: Config = None,
    from_scratch: Scratch = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    device: terminal.Device = None,
) -> None:
    """Train a resolver's request reader, which reads chats about a screen."""
    recipe = read_recipe(config, ReaderRecipe, _changes(from_scratch, "reading", epochs))
    inputs = [config, *(turns or []), *(screens or [])]
    with _running(output, resume, overwrite, device, inputs) as options:
        train_reader(recipe, options, turns or [], screens or [])


def _changes(from_scratch: bool, stage: str, epochs: int | None) -> dict[str, object]:
    start: dict[str, object] = {"start_from": "scratch"} if from_scratch else {}
    return start | ({} if epochs is None else {stage: {"epochs": epochs}})


@contextmanager
def _running(
    output: Path, resume: bool, overwrite: bool, device: str | None, inputs: list[Path | None]
) -> Iterator[RunOptions]:
    check_intent(resume, overwrite)
    terminal.allow_large_images()
    tasks: dict[str, TaskID] = {}
    with terminal.progress_bars() as bars:

        def show(report: Report) -> None:
            if report.stage not in tasks:
                tasks[report.stage] = bars.add_task(report.stage, total=report.steps)
            loss = "" if report.loss is None else f", loss {report.loss:.3f}"
            bars.update(tasks[report.stage], completed=report.step, description=report.stage + loss)
            place = f"{report.stage}, step {report.step} of {report.steps}"
            if report.score is not None:
                terminal.say(f"{place}: validation score {report.score:.4f}")
            elif bars.disable and report.step and report.step % max(1, report.steps // 10) == 0:
                terminal.say(place + loss)  # a log file gets no bars

        yield RunOptions(output, resume, overwrite, device, show, list(filter(None, inputs)))
