"""Training a captioner: its features, and then the stages that its kind of decoder has."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from vlkit.captioning.config import KIND, CaptionerConfig, Ranking
from vlkit.captioning.decoding.kinds import Kinds
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.captioning.model.word_model import WordModel
from vlkit.data.captions import read_captions
from vlkit.data.name_lists import Name, read_lexicon
from vlkit.errors import DataError
from vlkit.loading.model_folder import locate
from vlkit.runtime.hardware import fastest_dtype
from vlkit.text.cleaning import words_of
from vlkit.text.encoder import TextEncoder
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.captioner.data import (
    embed_rivals,
    encode_images,
    import_features,
    read_training_images,
    split_photos,
)
from vlkit.training.captioner.recipe import CaptionerRecipe, shape_of
from vlkit.training.captioner.sentences.models import fit_lenses, new_sentence_model
from vlkit.training.captioner.sentences.objective import Sentences
from vlkit.training.captioner.sentences.trust import fit_trust
from vlkit.training.captioner.words.listener_objective import Listening
from vlkit.training.captioner.words.models import (
    Embed,
    new_word_model,
    set_rivals,
    with_new_listener,
    with_new_words,
)
from vlkit.training.captioner.words.objectives import CrossEntropy, SelfCritical
from vlkit.training.run import Run, RunOptions, Saveable
from vlkit.vision.encoder import ImageEncoder

_RIVALS = 4200  # more would help a little, at 1.5 kB of weights each

Start = Path | CaptionerConfig  # a trained model's folder, or what a new one is made of


def train_captioner(
    recipe: CaptionerRecipe,
    options: RunOptions,
    data: Sequence[Path],
    texts: Sequence[Path] = (),
    features: Path | None = None,
) -> dict[str, float]:
    """Leave a model in `options.output`, and return each stage's validation CIDEr-D."""
    shape = shape_of(recipe)
    _check(recipe, shape, has_features=features is not None)
    names = read_lexicon(recipe.lexicon) if recipe.lexicon else []
    images = read_training_images(data, locate=features is None)
    unpaired = [
        captions
        for path in texts
        for image in read_captions(path)
        if (captions := [caption for caption in image.captions if words_of(caption)])
    ]
    inputs = [*((image.name, image.split, image.captions) for image in images), *unpaired, *names]
    run = Run(recipe, options, map(repr, inputs))

    pinned, embed, rivals = None, None, None
    if features is not None:
        store, keys = import_features(images, features)
    else:
        assert shape.backbone is not None
        backbone = shape.backbone.fetch()
        pinned, embed = (
            backbone.pinned(),
            TextEncoder(backbone, run.device, fastest_dtype(run.device)),
        )
        encoder = ImageEncoder(backbone, shape.regions, run.device)
        store, keys = encode_images(images, encoder, options.report)
        if recipe.rivals:
            rivals = embed_rivals(recipe.rivals, _RIVALS, encoder, options.report)
            run.depends_on("rivals", [repr(rivals.tolist())])
        del encoder
    run.depends_on("features", [store.identity])
    run.depends_on("photos", (key if isinstance(key, str) else "" for key in keys))
    photos, validation = split_photos(images, store, keys, recipe.validation_share)
    corpus, first = Corpus(photos, unpaired, validation), photos.read([0])

    start: Start
    if recipe.start_from == "scratch":
        start = CaptionerConfig(
            backbone=pinned,
            regions=recipe.regions,
            architecture=recipe.architecture,
            embedding_size=first.embedding.shape[1],
            feature_size=first.features.shape[2],
            language_model=recipe.language_model,
        )
    else:
        start = locate(recipe.source, KIND)
    run.reseed()
    if shape.language_model and embed:
        return run.finish([_train_sentences(run, recipe, start, corpus, embed, names)])
    return run.finish(_train_words(run, recipe, start, corpus, embed, rivals))


def _check(
    recipe: CaptionerRecipe, shape: CaptionerRecipe | CaptionerConfig, has_features: bool
) -> None:
    if (shape.regions.source == "imported") != has_features:
        raise DataError('bottom-up features and source = "imported" under [regions] go together')
    for_words = {
        "[self_critical]": recipe.self_critical.epochs,
        "[listening]": recipe.listening.epochs,
        "rivals": recipe.rivals,
        "--features": has_features,
    }
    if shape.language_model and (asked := [name for name, value in for_words.items() if value]):
        raise DataError(
            f"{asked[0]} is for the word-level decoder, and this model has a language model; "
            'leave it out, or set start_from = "scratch" with no [language_model]'
        )
    for what, is_asked in {"a lexicon": recipe.lexicon, "refit_hints": recipe.refit_hints}.items():
        if is_asked and not shape.language_model:
            raise DataError(f"{what} needs a captioner with a [language_model]")
    has_listener = isinstance(shape, CaptionerConfig) and shape.listener_words
    needs_listener = {
        "rivals need": recipe.rivals,
        "distinctness needs": recipe.self_critical.epochs and recipe.self_critical.distinctness,
    }
    for what, is_needed in needs_listener.items():
        if is_needed and not (has_listener or recipe.listening.epochs):
            raise DataError(f"{what} a listener, so give [listening] some epochs")


def _train_sentences(
    run: Run,
    recipe: CaptionerRecipe,
    start: Start,
    corpus: Corpus,
    embed: TextEncoder,
    names: list[Name],
) -> SentenceModel:
    if isinstance(start, CaptionerConfig):
        model, focused = new_sentence_model(
            start, names, corpus, recipe.min_count, embed, run.frozen_dtype
        )
    else:
        model, focused = SentenceModel.load(start, run.frozen_dtype), {}
        if recipe.refit_hints:
            focused = fit_lenses(model, corpus)
        else:  # the lenses know nothing of the user's wording, and would steer search away from it
            plain = Ranking(beams=model.config.ranking.beams, doubt=0, named=0, borne_out=0)
            model.config = model.config.model_copy(update={"ranking": plain})
        if names:
            model.use_lexicon(model.lexicon.extended(names, embed, model.config.naming.added_bias))
    run.depends_on("language model", [repr(model.config.language_model)])
    if recipe.precision == "auto" and run.device.type == "cpu":
        model.language.train_in_int8()
    for name in ("pretraining", "cross_entropy"):
        if (schedule := getattr(recipe, name)).epochs:
            run.stage(name, Sentences(model, corpus, schedule, embed, focused), schedule)
    model.config = model.config.model_copy(
        update={"trust": fit_trust(model.eval(), corpus.validation)}
    )
    return model


def _train_words(
    run: Run,
    recipe: CaptionerRecipe,
    start: Start,
    corpus: Corpus,
    embed: Embed,
    rivals: Tensor | None,
) -> list[Saveable]:
    if isinstance(start, CaptionerConfig):
        model = new_word_model(start, corpus, recipe.min_count, embed)
    else:
        model = with_new_words(WordModel.load(start), corpus, recipe.min_count, embed)
    kinds = None
    if embed:
        kinds = Kinds.load(start) if isinstance(start, Path) else Kinds.embed(embed)
        kinds = kinds.sparing(corpus.photos.sample_embeddings()[1])
    if (corpus.texts or recipe.listening.epochs) and model.concepts is None:
        raise DataError("training on texts, or a listener, needs a model with concept words")
    if recipe.listening.epochs and embed:
        model = with_new_listener(model)
        run.stage("listening", Listening(model, corpus, embed, recipe.listening), recipe.listening)
        set_rivals(model, corpus.photos.sample_embeddings(_RIVALS)[1])
    if rivals is not None:
        set_rivals(model, rivals)
    for name, objective in [
        ("pretraining", CrossEntropy),
        ("cross_entropy", CrossEntropy),
        ("self_critical", SelfCritical),
    ]:
        if (schedule := getattr(recipe, name)).epochs:
            run.stage(name, objective(model, corpus, schedule), schedule)
    return [model, kinds] if kinds else [model]
