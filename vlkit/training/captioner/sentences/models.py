"""The language-model captioner that training starts from: a new one, or an old one with more."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from vlkit.captioning.config import CaptionerConfig
from vlkit.captioning.model.concepts import WordScores
from vlkit.captioning.model.lexicon import Lexicon
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.data.name_lists import Name
from vlkit.errors import DataError
from vlkit.loading.hub import fetch, pin
from vlkit.training.captioner.corpus import Corpus, Photos
from vlkit.training.captioner.grounding import fit_lens, ground, log_priors, ridge
from vlkit.training.captioner.sentences.naming import Subjects, fit_naming
from vlkit.training.captioner.word_ids import CaptionIds
from vlkit.training.captioner.words.models import first_words
from vlkit.training.processes import sharing_the_work

_FOLDS = 4
_LOCATOR_PHOTOS, _LOCATOR_RIDGE = 10_000, 0.05


def new_sentence_model(
    config: CaptionerConfig,
    names: Sequence[Name],
    corpus: Corpus,
    min_count: int,
    embed: Callable[[Sequence[str]], Tensor],
    dtype: torch.dtype,
) -> tuple[SentenceModel, dict[int, Tensor]]:
    """The model, and its training photos as `fit_lenses` focuses them."""
    assert (language := config.language_model) is not None
    name, revision = pin(language.name, fetch(language.name, language.revision))
    language = language.model_copy(update={"name": name, "revision": revision})
    vocabulary, words = first_words(corpus, min_count)
    if not words:
        raise DataError(f"no word of the captions occurs {min_count} times; lower min_count")
    config = config.model_copy(update={"language_model": language, "concept_words": len(words)})
    concepts = WordScores(len(words), config.embedding_size)
    concepts.word_ids = torch.tensor(vocabulary.encode(words))
    embed = sharing_the_work(embed)
    lexicon = Lexicon.embedded(names, embed)
    model = SentenceModel(config, vocabulary, concepts, lexicon, [], dtype)
    ground(model, corpus, embed)
    regions, is_siglip = (
        config.regions,
        config.backbone and config.backbone.fetch().family == "siglip",
    )
    has_halves = bool(is_siglip and regions.segments and regions.source == "backbone")
    model.locator = _locator(corpus.photos, has_halves)
    return model, fit_lenses(model, corpus)


def fit_lenses(model: SentenceModel, corpus: Corpus) -> dict[int, Tensor]:
    """Each lens is the mean of a few, each fitted without a part of the photos.

    Returns each photo as seen through lenses that never met it. With hints from the others, the
    language model would learn to trust them more than they deserve.
    """
    chosen, embeddings = corpus.photos.sample_embeddings()
    find, prior = Subjects(model.lexicon), log_priors(model.reader.words, *corpus.count_words())
    subjects = [[n for text in corpus.raw(row) for n in find(text)] for row in chosen]
    ids = CaptionIds(corpus, model.vocabulary, model.config.architecture.max_words)
    fitted: list[tuple[nn.Module, str]] = [(model.lexicon, n) for n in ("lens", "offset", "bias")]
    fitted += [(model.concepts, name) for name in ("lens", "bias")]
    unseen: dict[int, Tensor] = {}
    folds = []
    for fold in range(_FOLDS):
        rest = [place for place in range(len(chosen)) if place % _FOLDS != fold] or [0]
        model.concepts.bias = prior
        fit_lens(model, [chosen[place] for place in rest], embeddings[rest], ids)
        fit_naming(model.lexicon, embeddings[rest], [subjects[place] for place in rest])
        unseen.update(zip(chosen[fold::_FOLDS], model.focus(embeddings[fold::_FOLDS]), strict=True))
        folds.append([getattr(part, name) for part, name in fitted])
    for (part, name), values in zip(fitted, zip(*folds, strict=True), strict=True):
        setattr(part, name, torch.stack(values).mean(dim=0))
    return unseen


def _locator(photos: Photos, has_halves: bool) -> Tensor:
    """From a photo's mean region to its embedding. It is linear, so each region has its share."""
    means, embeddings = [], []
    for _, regions in photos.sample(_LOCATOR_PHOTOS):
        present = regions.mask[..., None]
        means.append((regions.features * present).sum(dim=1) / present.sum(dim=1).clamp(min=1))
        embeddings.append(regions.embedding)
    inputs = torch.cat(means)
    if has_halves:  # a segment's last states have heard of the whole picture, wherever it lies
        inputs[:, inputs.shape[1] // 2 :] = 0
    strength = _LOCATOR_RIDGE * len(inputs) * float(inputs.var(dim=0, correction=0).mean())
    return ridge(inputs, torch.cat(embeddings), max(strength, 1e-3))
