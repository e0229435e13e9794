"""The resolver's recipe: the CRDG with its mention finder, then the linker, then calibration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from vlkit.data.dialogue import Dialogue
from vlkit.errors import DataError
from vlkit.loading.backbone import BackboneName
from vlkit.loading.model_folder import locate, read_config
from vlkit.resolution.config import KIND, CrdgConfig, MemorySettings, ResolverConfig
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.memory.link_features import Links
from vlkit.resolution.memory.linker import Linker
from vlkit.resolution.models import Models
from vlkit.runtime.hardware import fastest_dtype
from vlkit.text.encoder import TextEncoder
from vlkit.text.english import head_noun
from vlkit.training.loop import Schedule
from vlkit.training.resolver.calibration import calibrate
from vlkit.training.resolver.crdg_objective import CrdgObjective
from vlkit.training.resolver.linker_objective import LinkerObjective, link_examples
from vlkit.training.run import Recipe, Run, RunOptions
from vlkit.vision.embeddings import EmbeddingSource

_MAIN_WEIGHT = 3  # for the linker, of the main dialogues beside those that only it learns from


class ResolverRecipe(Recipe):
    backbone: BackboneName = BackboneName()
    crdg: CrdgConfig = CrdgConfig()
    memory: MemorySettings = MemorySettings()
    validation_share: float = Field(0.0, ge=0, lt=1)  # of the dialogues, to choose the best epoch
    describing: Schedule = Schedule(
        epochs=3, batch_size=2, accumulation=2, learning_rate=6e-4, averaging=0.98
    )
    linking: Schedule = Schedule(epochs=8, batch_size=64, learning_rate=5e-3, weight_decay=1.5)

    @model_validator(mode="after")
    def _new_models_start_from_scratch(self) -> Self:
        sizes = self.crdg.model_dump(exclude={"window", "stride"}, exclude_defaults=True)
        if (sizes or self.backbone != BackboneName()) and self.start_from != "scratch":
            raise ValueError(
                'another backbone, language model, rank or question needs start_from = "scratch"'
            )
        return self


def train_resolver(
    recipe: ResolverRecipe,
    options: RunOptions,
    dialogues: Sequence[Dialogue],
    linking_dialogues: Sequence[Dialogue] = (),
) -> dict[str, float]:
    """Leave a model in `options.output`. Images are needed only to calibrate it."""
    everything = [*dialogues, *linking_dialogues]
    _check_labels(everything)
    folder = None if recipe.start_from == "scratch" else locate(recipe.source, KIND)
    config = _starting_config(recipe, folder)
    run = Run(recipe, options, (d.model_dump_json(exclude={"images"}) for d in everything))
    backbone, dtype = config.backbone.fetch(), fastest_dtype(run.device)

    crdg, linker = Crdg(config.crdg, run.device, run.frozen_dtype), Linker()
    if folder:
        crdg.load(folder)
        linker.load(folder)
    config = config.model_copy(update={"backbone": backbone.pinned(), "crdg": crdg.config})
    if recipe.describing.epochs:
        kept = len(dialogues) - int(recipe.validation_share * len(dialogues))
        objective = CrdgObjective(crdg, dialogues[:kept], dialogues[kept:])
        run.stage("describing", objective, recipe.describing)

    texts, images = TextEncoder(backbone, run.device, dtype), EmbeddingSource(backbone, run.device)
    models = Models(config, crdg.eval(), linker, Nouns.embed(texts), texts, images)
    main, extra = (
        _link_examples(models, own if recipe.linking.epochs else [])
        for own in (dialogues, linking_dialogues)
    )
    if examples := _MAIN_WEIGHT * main + extra:
        run.stage("linking", LinkerObjective(linker, examples), recipe.linking)
    elif not folder:
        raise DataError(
            "a new linker needs a dialogue with two or more mentions that have referents"
        )

    linker.cpu().eval()
    if run.accelerator.is_main_process:
        models.config = config.model_copy(update={"calibration": calibrate(models, everything)})
    return run.finish([models.with_reader(folder, run.device) if folder else models])


def _link_examples(models: Models, dialogues: Sequence[Dialogue]) -> list[tuple[Links, int]]:
    embed, settings = models.embed_texts, models.config.memory
    return [
        example
        for dialogue in dialogues
        for example in link_examples(
            dialogue, Queries(embed, settings, head_noun(dialogue.topic or ""))
        )
    ]


def _starting_config(recipe: ResolverRecipe, folder: Path | None) -> ResolverConfig:
    """A model that is fine-tuned keeps what its weights depend on, and takes the rest anew."""
    if folder is None:
        return ResolverConfig(backbone=recipe.backbone, crdg=recipe.crdg, memory=recipe.memory)
    start = read_config(folder, KIND, ResolverConfig)
    crdg = start.crdg.model_copy(update=recipe.crdg.model_dump(include={"window", "stride"}))
    return start.model_copy(update={"crdg": crdg, "memory": recipe.memory})


def _check_labels(dialogues: Sequence[Dialogue]) -> None:
    for dialogue in dialogues:
        for number, mention in dialogue.labelled() if dialogue.images else []:
            if unknown := [name for name in mention.referents or [] if name not in dialogue.images]:
                place = f"dialogue {dialogue.id}, turn {number}"
                raise DataError(f"{place}: the referent '{unknown[0]}' is not one of its images")
