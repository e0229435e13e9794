"""The recipe that gives a resolver a request reader, or teaches its reader more."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import Field, ValidationError

from vlkit.data.text_files import parse_json, read_text
from vlkit.errors import DataError, explain
from vlkit.loading.model_folder import locate, read_config
from vlkit.resolution.config import KIND, ReaderConfig, ResolverConfig
from vlkit.resolution.models import Models
from vlkit.resolution.requests.fit import Fit
from vlkit.resolution.requests.reader import Reader
from vlkit.training.loop import Schedule
from vlkit.training.resolver.fit_objective import DescribedScreen, FitObjective, fit_examples
from vlkit.training.resolver.marked_turns import MarkedTurn, read_marked_turns
from vlkit.training.resolver.reader_objective import ReaderObjective
from vlkit.training.run import Recipe, Run, RunOptions


class ReaderRecipe(Recipe):
    """With start_from = "scratch", the reader is new and the rest is the bundled resolver's."""

    reader: ReaderConfig = ReaderConfig()  # of a new one
    held_out: int = Field(16, ge=2)  # one trade in so many, and one screen, choose the best epoch
    reading: Schedule = Schedule(epochs=4, batch_size=32, learning_rate=1.5e-3, weight_decay=0.01)
    fitting: Schedule = Schedule(epochs=20, batch_size=128, learning_rate=5e-3, weight_decay=0.3)


def train_reader(
    recipe: ReaderRecipe, options: RunOptions, turns: Sequence[Path], screens: Sequence[Path]
) -> dict[str, float]:
    """Leave a whole resolver in `options.output`."""
    files = (sorted(path.glob("*.txt")) if path.is_dir() else [path] for path in turns)
    marked = [turn for own in files for file in own for turn in read_marked_turns(file)]
    described = [screen for path in screens for screen in _read_screens(path)]
    is_scratch = recipe.start_from == "scratch"
    folder = locate(None if is_scratch else recipe.source, KIND)
    config = read_config(folder, KIND, ResolverConfig)
    is_new = is_scratch or not config.reader
    if not (marked and described if is_new else marked or described):
        raise DataError(f"the reader needs marked turns {'and' if is_new else 'or'} screens")
    run = Run(recipe, options, map(repr, [*marked, *described]))
    start = config.model_copy(update={"reader": None}) if is_new else config
    models = Models.load(folder, start, run.device)
    reader, fit = (
        models.reader or Reader(recipe.reader, run.device),
        models.fit or Fit(models.nouns),
    )

    if described:
        paths = {str(own.path): own.path for screen in described for own in screen.pictures}
        pictures = models.embed_named(paths).values()
        if is_new:
            fit.ground(models.text_encoder, torch.stack([torch.tensor(own) for own in pictures]))
        kept = [screen for at, screen in enumerate(described, 1) if at % recipe.held_out]
        parts = kept, described[recipe.held_out - 1 :: recipe.held_out]
        objective = FitObjective(fit, *(fit_examples(fit, models, own) for own in parts))
        run.stage("fitting", objective, recipe.fitting)
    if marked:
        run.stage(
            "reading", ReaderObjective(reader, *_split(marked, recipe.held_out)), recipe.reading
        )
    config = config.model_copy(update={"reader": reader.config})
    return run.finish([replace(models, config=config, reader=reader, fit=fit)])


def _split(turns: list[MarkedTurn], one_in: int) -> tuple[list[MarkedTurn], list[MarkedTurn]]:
    """Whole trades are held out, since turns of one trade are worded alike."""
    held = set(list(dict.fromkeys(turn.trade for turn in turns))[one_in - 1 :: one_in])
    return [t for t in turns if t.trade not in held], [t for t in turns if t.trade in held]


def _read_screens(path: Path) -> list[DescribedScreen]:
    """Pictures' paths start from the working folder."""
    screens = []
    for line, record in parse_json(read_text(path), path):
        try:
            screens.append(DescribedScreen.model_validate(record))
        except ValidationError as error:
            raise DataError(f"{path}:{line}: {explain(error)}") from error
    return screens
