"""A training run: its folder, its processes, and the stages that it hands to the loop."""

import hashlib
import json
import logging
import os
import shutil
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import gather_object

from vlkit.data.text_files import read_text
from vlkit.errors import DataError, explain
from vlkit.loading.model_folder import write_json
from vlkit.runtime.hardware import has_fast_bfloat16
from vlkit.settings import Settings
from vlkit.training.loop import Reporter, Schedule, fit
from vlkit.training.objective import Objective
from vlkit.training.processes import join_processes

log = logging.getLogger(__name__)


class Recipe(Settings):
    """What every training config has."""

    start_from: str = "bundled"  # or "scratch", or a model's folder or Hub id
    seed: int = 0
    # "auto" is what `accelerate launch` was given, or else bf16 where the hardware has it.
    precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    trackers: list[str] = []  # accelerate's, such as "tensorboard" or "wandb"

    @property
    def source(self) -> str | None:
        """`start_from` as `from_pretrained` takes it."""
        return None if self.start_from == "bundled" else self.start_from


AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def read_recipe(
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


class Run:
    """`output` gets the model. `output/run` keeps the recipe and what resuming needs."""

    def __init__(self, recipe: Recipe, options: RunOptions, data: Iterable[str]) -> None:
        self.recipe, self.options = recipe, options
        self.folder = options.output / "run"
        self.scores: dict[str, float] = {}
        self.device = join_processes(options.device)
        self.accelerator = _accelerator(recipe, self.device, self.folder)
        digest = hashlib.sha256()
        for entry in data:
            digest.update(entry.encode(errors="replace"))
        identity = {"recipe": recipe.model_dump(mode="json"), "data": digest.hexdigest()}
        refusal = self._claim(identity) if self.accelerator.is_main_process else None
        if refusal := gather_object([refusal])[0]:
            raise DataError(refusal)
        self.accelerator.init_trackers("vlkit")
        self.reseed()

    @property
    def frozen_dtype(self) -> torch.dtype:
        """Weights that are not trained need no float32 copy."""
        return torch.bfloat16 if self.accelerator.mixed_precision == "bf16" else torch.float32

    def reseed(self) -> None:
        """Call before making a model, so that it is the same in every process and on resuming."""
        torch.manual_seed(self.recipe.seed)

    def _claim(self, identity: dict[str, Any]) -> str | None:
        """Take the output folder, or say why not."""
        output, record = self.options.output, self.folder / "recipe.json"
        if output.exists() and not output.is_dir():
            return f"{output} is a file, not a folder"
        if record.exists() and self.options.overwrite:
            shutil.rmtree(self.folder)
        elif record.exists() and self.options.resume:
            before = json.loads(record.read_bytes())
            if changed := [key for key in identity if before.get(key) != identity[key]]:
                return f"cannot resume {output}: its {' and '.join(changed)} differed"
        elif output.exists() and not self.options.overwrite:
            # A run that failed before its first checkpoint left nothing worth keeping.
            if any(path not in (self.folder, record) for path in output.rglob("*")):
                return f"{output} is not empty; add --resume to go on with it, or --overwrite"
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(record, identity)
        return None

    def stage(self, name: str, objective: Objective, schedule: Schedule) -> None:
        checkpoint = self.folder / f"{name}.pt"
        seed, report = self.recipe.seed, self.options.report
        if (
            score := fit(objective, schedule, self.accelerator, checkpoint, seed, report)
        ) is not None:
            self.scores[name] = score

    def finish(self, parts: Iterable[Saveable]) -> dict[str, float]:
        """Save the model, and return each stage's best validation score."""
        if self.accelerator.is_main_process:
            for part in parts:
                part.save(self.options.output)
            log.info("The model is in %s.", self.options.output)
        self.accelerator.wait_for_everyone()
        for tracker in self.accelerator.trackers:
            tracker.finish()
        return self.scores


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
