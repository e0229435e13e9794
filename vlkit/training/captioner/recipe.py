"""What a captioner's recipe holds."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from vlkit.captioning.config import KIND, Architecture, CaptionerConfig, LanguageModel
from vlkit.loading.backbone import BackboneName
from vlkit.loading.model_folder import locate, read_config
from vlkit.training.captioner.objective import CrossEntropySchedule
from vlkit.training.captioner.words.listener_objective import ListenerSchedule
from vlkit.training.captioner.words.objectives import (
    SelfCriticalSchedule,
)
from vlkit.training.run import Recipe
from vlkit.vision.regions import RegionSettings


class CaptionerRecipe(Recipe):
    # These four describe a new model. A model that is fine-tuned keeps its own.
    backbone: BackboneName = BackboneName()
    regions: RegionSettings = RegionSettings()
    architecture: Architecture = Architecture()
    language_model: LanguageModel | None = None  # without it, a new model has a word-level decoder

    lexicon: Path | None = None  # the names that a language model is shown; fine-tuning adds them
    # Fit a language-model captioner's hints to this data's wording. It takes thousands of photos.
    refit_hints: bool = False
    min_count: int = Field(2, ge=1)  # uses that earn a word its place in the vocabulary
    validation_share: float = Field(0.1, ge=0, lt=1)  # for data without a validation split
    # A folder of photos, which need no captions: a caption should tell its photo from these.
    rivals: Path | None = None
    pretraining: CrossEntropySchedule = CrossEntropySchedule(
        epochs=0, batch_size=256, learning_rate=1e-3, texts=20, regions=False, averaging=0.99
    )
    cross_entropy: CrossEntropySchedule = CrossEntropySchedule(
        epochs=8, batch_size=16, learning_rate=2e-4, averaging=0.99, patience=3
    )
    listening: ListenerSchedule = ListenerSchedule(
        epochs=0, batch_size=128, learning_rate=2e-3, weight_decay=0.1, warmup=0.1
    )
    self_critical: SelfCriticalSchedule = SelfCriticalSchedule(
        epochs=0, batch_size=32, learning_rate=2e-5
    )

    @model_validator(mode="after")
    def _new_models_start_from_scratch(self) -> Self:
        for name in ("backbone", "regions", "architecture", "language_model"):
            changed = getattr(self, name) != type(self).model_fields[name].default
            if changed and self.start_from != "scratch":
                raise ValueError(f'[{name}] describes a new model, so set start_from = "scratch"')
        if self.language_model and not self.lexicon:
            raise ValueError("[language_model] needs a lexicon")
        return self


def shape_of(recipe: CaptionerRecipe) -> CaptionerRecipe | CaptionerConfig:
    """Whichever holds the backbone, regions and architecture that the run will use."""
    if recipe.start_from == "scratch":
        return recipe
    return read_config(locate(recipe.source, KIND), KIND, CaptionerConfig)
