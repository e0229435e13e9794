"""A training run: its recipe, its processes, and the stages that it hands to the loop."""

import json
import logging
import os
import tomllib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from vlkit.data.text_files import read_text
from vlkit.errors import DataError, explain
from vlkit.loading.hub import fetch
from vlkit.loading.model_folder import BUNDLED
from vlkit.runtime.hardware import has_fast_bfloat16
from vlkit.settings import Settings
from vlkit.storage.fingerprint import digest, models_named_in
from vlkit.training.loop import Reporter, Schedule, fit
from vlkit.training.objective import Objective
from vlkit.training.processes import from_main_process, join_processes, refuse_sharding
from vlkit.training.run_folder import TRACKERS, RunFolder

log = logging.getLogger(__name__)


class Recipe(Settings):
    """What every training config has."""

    start_from: str = "bundled"  # or "scratch", or a model's folder or Hub id
    seed: int = 0
    # "auto" is what `accelerate launch` was given, or else the fastest for the hardware.
    precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    trackers: list[str] = []  # accelerate's, such as "tensorboard" or "wandb"

    @property
    def source(self) -> str | None:
        """`start_from` as `from_pretrained` takes it."""
        return None if self.start_from == "bundled" else self.start_from


def read_recipe[AnyRecipe: Recipe](
    path: Path | None, recipe_class: type[AnyRecipe], changes: Mapping[str, Any] = {}
) -> AnyRecipe:
    """The defaults, then a TOML or JSON file, then `changes`, laid over each other by table."""
    fields = recipe_class().model_dump()
    try:
        for layer in (_read_config(path) if path else {}, changes):
            for name, value in layer.items():
                are_tables = isinstance(fields.get(name), dict) and isinstance(value, dict)
                fields[name] = fields[name] | value if are_tables else value
        return recipe_class.model_validate(fields)
    except ValueError as error:
        raise DataError(f"{path or 'the recipe'}: {explain(error)}") from error


def _read_config(path: Path) -> dict[str, Any]:
    parse = json.loads if path.suffix == ".json" else tomllib.loads
    if not isinstance(fields := parse(read_text(path)), dict):
        raise ValueError("expected an object")
    return fields


class Saveable(Protocol):
    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class RunOptions:
    output: Path
    resume: bool = False
    overwrite: bool = False
    device: str | None = None
    report: Reporter = lambda report: None
    inputs: Sequence[Path] = ()  # never replaced or deleted, like the files that the recipe names


class Run:
    """`output` gets the model. `output/run` keeps the recipe and what resuming needs."""

    # A process has one run at a time. One that failed may live on in a traceback, with its lock.
    _release_latest: ClassVar[Callable[[], object]] = staticmethod(lambda: None)

    def __init__(self, recipe: Recipe, options: RunOptions, data: Iterable[str]) -> None:
        refuse_sharding()
        self.recipe, self.options = recipe, options
        self._output = RunFolder(options.output)
        self.folder = self._output.path
        self.scores: dict[str, float] = {}
        self.device = join_processes(options.device)
        self.accelerator = _accelerator(recipe, self.device, self.folder)
        Run._release_latest()
        Run._release_latest = self._release = weakref.finalize(self, self._output.guard.close)
        parts = {
            "recipe": recipe.model_dump(mode="json"),
            "data": digest(data),
            "starting model": _starting_models(recipe),
        }
        # Not folders: a model may lie inside the folder of its data.
        named = [*options.inputs, *(value for _, value in recipe if isinstance(value, Path))]
        self._output.guard.reads(path for path in named if path.is_file())
        with self._releasing_on_failure():
            from_main_process(lambda: self._output.claim(parts, options.resume, options.overwrite))
        self.accelerator.init_trackers(TRACKERS)
        self.reseed()

    def depends_on(self, name: str, contents: Iterable[str]) -> None:
        """Add what is known only later, such as the photos' keys in the feature store.

        Call it in every process, before the stages. A resumed run stops if `contents` differ.
        """
        with self._releasing_on_failure():
            from_main_process(lambda: self._output.depend_on(name, digest(contents)))

    @property
    def frozen_dtype(self) -> torch.dtype:
        """Weights that are not trained need no float32 copy."""
        return torch.bfloat16 if self.accelerator.mixed_precision == "bf16" else torch.float32

    def reseed(self) -> None:
        """Call before making a model, so that it is the same in every process and on resuming."""
        torch.manual_seed(self.recipe.seed)

    def stage(self, name: str, objective: Objective, schedule: Schedule) -> None:
        checkpoint, seed = self._output.checkpoint(name), self.recipe.seed
        with self._releasing_on_failure():
            from_main_process(lambda: self._output.begin(name))
            report = self.options.report
            score = fit(objective, schedule, self.accelerator, checkpoint, seed, report)
        if score is not None:
            self.scores[name] = score

    def finish(self, parts: Iterable[Saveable]) -> dict[str, float]:
        """Save the model, and return each stage's best validation score."""

        def save(folder: Path) -> None:
            for part in parts:
                part.save(folder)

        with self._releasing_on_failure():
            from_main_process(lambda: self._output.publish(save))
        if self.accelerator.is_main_process:
            log.info("The model is in %s.", self.options.output)
        for tracker in self.accelerator.trackers:
            tracker.finish()
        self._release()
        return self.scores

    @contextmanager
    def _releasing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._release()
            raise


def _starting_models(recipe: Recipe) -> dict[str, Path]:
    """The model that is fine-tuned, and the local ones that a new model builds on."""
    if recipe.start_from == "scratch":
        named = models_named_in(recipe.model_dump(mode="json", exclude={"start_from"}))
        return {name: Path(name) for name in named}
    if recipe.source is None:
        return {folder.name: folder for folder in BUNDLED.iterdir() if folder.is_dir()}
    return {recipe.source: fetch(recipe.source)}


def _accelerator(recipe: Recipe, device: torch.device, folder: Path) -> Accelerator:
    precision: str = recipe.precision
    if precision == "auto":
        fastest = "bf16" if has_fast_bfloat16(device) else "no"
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION", fastest)
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision=precision,
        log_with=recipe.trackers or None,
        project_dir=folder,
        # A batch of text alone, say, leaves some parts of a model without a gradient.
        kwargs_handlers=[
            DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
        ],
    )
