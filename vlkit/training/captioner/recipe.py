"""The captioner's recipe: features, the listener, pretraining on text, cross-entropy, and SCST."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from vlkit.captioning.config import Architecture, CaptionerConfig
from vlkit.captioning.decoding.kinds import Kinds
from vlkit.captioning.model.word_model import KIND, CaptionModel
from vlkit.data.captions import read_captions
from vlkit.errors import DataError
from vlkit.loading.backbone import BackboneName
from vlkit.loading.model_folder import locate, read_config
from vlkit.runtime.hardware import fastest_dtype
from vlkit.text.cleaning import words_of
from vlkit.text.encoder import TextEncoder
from vlkit.training.captioner import data as caption_data
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.captioner.listener_objective import ListenerSchedule, Listening
from vlkit.training.captioner.word_models import (
    new_model,
    set_rivals,
    with_new_listener,
    with_new_words,
)
from vlkit.training.captioner.word_objectives import (
    CrossEntropy,
    CrossEntropySchedule,
    SelfCritical,
    SelfCriticalSchedule,
)
from vlkit.training.run import Recipe, Run, RunOptions
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.regions import RegionSettings

_RIVALS = 4200  # more would help a little, at 1.5 kB of weights each


class CaptionerRecipe(Recipe):
    # These three describe a new model. A model that is fine-tuned keeps its own.
    backbone: BackboneName = BackboneName()
    regions: RegionSettings = RegionSettings()
    architecture: Architecture = Architecture()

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
        for name in ("backbone", "regions", "architecture"):
            changed = getattr(self, name) != type(self).model_fields[name].default
            if changed and self.start_from != "scratch":
                raise ValueError(f'[{name}] describes a new model, so set start_from = "scratch"')
        return self


def shape_of(recipe: CaptionerRecipe) -> CaptionerRecipe | CaptionerConfig:
    """Whichever holds the backbone, regions and architecture that the run will use."""
    if recipe.start_from == "scratch":
        return recipe
    return read_config(locate(recipe.source, KIND), KIND, CaptionerConfig)


def train_captioner(
    recipe: CaptionerRecipe,
    options: RunOptions,
    data: Sequence[Path],
    texts: Sequence[Path] = (),
    features: Path | None = None,
) -> dict[str, float]:
    """Leave a model in `options.output`, and return each stage's validation CIDEr-D."""
    folder = None if recipe.start_from == "scratch" else locate(recipe.source, KIND)
    start = CaptionModel.load(folder) if folder else None
    shape = shape_of(recipe)
    if (shape.regions.source == "imported") != (features is not None):
        raise DataError('bottom-up features and source = "imported" under [regions] go together')

    images = caption_data.read_training_images(data, locate=features is None)
    unpaired = [
        captions
        for path in texts
        for image in read_captions(path)
        if (captions := [caption for caption in image.captions if words_of(caption)])
    ]
    if recipe.rivals and not (recipe.listening.epochs or (start and start.listener)):
        raise DataError("rivals need a listener, so give [listening] some epochs")
    run = Run(recipe, options, map(repr, [*((i.name, i.captions) for i in images), *unpaired]))

    backbone, embed, rivals = None, None, None
    if features is not None:
        store, keys = caption_data.import_features(images, features)
    else:
        assert shape.backbone is not None
        checkpoint = shape.backbone.fetch()
        backbone = checkpoint.pinned()
        embed = TextEncoder(checkpoint, run.device, fastest_dtype(run.device))
        encoder = ImageEncoder(checkpoint, shape.regions, run.device)
        store, keys = caption_data.encode_images(images, encoder, options.report)
        if recipe.rivals:
            rivals = caption_data.embed_rivals(recipe.rivals, _RIVALS, encoder, options.report)
        del encoder
    photos, validation = caption_data.split_photos(images, store, keys, recipe.validation_share)
    corpus = Corpus(photos, unpaired, validation)

    run.reseed()
    if start:
        model = with_new_words(start, corpus, recipe.min_count, embed)
    else:
        model = new_model(
            shape.architecture, backbone, shape.regions, corpus, recipe.min_count, embed
        )
    kinds = None
    if embed:
        kinds = Kinds.load(folder) if folder else Kinds.embed(embed)
        kinds = kinds.sparing(photos.sample_embeddings()[1])
    if (unpaired or recipe.listening.epochs) and model.concepts is None:
        raise DataError("training on texts, or a listener, needs a model with concept words")
    if recipe.listening.epochs and embed:
        model = with_new_listener(model)
        run.stage("listening", Listening(model, corpus, embed, recipe.listening), recipe.listening)
        set_rivals(model, photos.sample_embeddings(_RIVALS)[1])
    if rivals is not None:
        set_rivals(model, rivals)
    del embed
    if recipe.self_critical.epochs and recipe.self_critical.distinctness and not model.listener:
        raise DataError("distinctness needs a listener, so give [listening] some epochs")

    for name, objective in [
        ("pretraining", CrossEntropy),
        ("cross_entropy", CrossEntropy),
        ("self_critical", SelfCritical),
    ]:
        if (schedule := getattr(recipe, name)).epochs:
            run.stage(name, objective(model, corpus, schedule), schedule)
    return run.finish([model, kinds] if kinds else [model])
