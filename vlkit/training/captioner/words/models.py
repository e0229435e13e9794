"""The word-level captioner that training starts from: a new one, or an old one with new words."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.captioning.config import CaptionerConfig
from vlkit.captioning.model.concepts import prompts_for
from vlkit.captioning.model.word_model import WordModel
from vlkit.text.english import FUNCTION_WORDS
from vlkit.text.vocabulary import UNKNOWN, Vocabulary
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.captioner.grounding import fit_lens, ground, log_priors
from vlkit.training.captioner.word_ids import CaptionIds

Embed = Callable[[Sequence[str]], Tensor] | None  # None where there is no backbone


def first_words(corpus: Corpus, min_count: int) -> tuple[Vocabulary, list[str]]:
    """A new model's vocabulary, and the concept words in it."""
    vocabulary = Vocabulary().extended(corpus.count_words()[0], min_count)
    return vocabulary, _concept_words(vocabulary, after=UNKNOWN + 1)


def new_word_model(
    config: CaptionerConfig, corpus: Corpus, min_count: int, embed: Embed
) -> WordModel:
    vocabulary, words = first_words(corpus, min_count)
    words = words if config.architecture.concepts and embed else []
    model = WordModel(config.model_copy(update={"concept_words": len(words)}), vocabulary)
    if model.concepts is not None:
        model.concepts.word_ids = torch.tensor(vocabulary.encode(words))
    ground(model, corpus, embed)
    if model.concepts is not None:
        ids = CaptionIds(corpus, vocabulary, config.architecture.max_words)
        fit_lens(model, *corpus.photos.sample_embeddings(), ids)
    return model


def with_new_words(old: WordModel, corpus: Corpus, min_count: int, embed: Embed) -> WordModel:
    counts, captions = corpus.count_words()
    vocabulary = old.vocabulary.extended(counts, min_count)
    added = len(vocabulary) - len(old.vocabulary)
    state = old.state_dict()

    def append(name: str, rows: Tensor) -> None:
        state[name] = torch.cat([state[name], rows])

    # A new word starts where the model has so far put words that it did not know.
    start = state["words.weight"][UNKNOWN]
    append("words.weight", start + torch.randn(added, len(start)) * start.std())
    append("word_bias", state["word_bias"][UNKNOWN].expand(added))
    words = _concept_words(vocabulary, after=len(old.vocabulary)) if old.concepts else []
    if embed and old.concepts is not None and words:
        append("concepts.word_ids", torch.tensor(vocabulary.encode(words)))
        append(
            "concepts.vectors", F.normalize(embed(prompts_for(words)) - old.concepts.centre, dim=-1)
        )
        append("concepts.bias", log_priors(words, counts, captions) - 1)
    total = old.config.concept_words + len(words)
    model = WordModel(old.config.model_copy(update={"concept_words": total}), vocabulary)
    model.load_state_dict(state)
    return model


def with_new_listener(old: WordModel) -> WordModel:
    """It has no rivals yet."""
    sizes = {"listener_words": len(old.vocabulary), "listener_rivals": 0}
    model = WordModel(old.config.model_copy(update=sizes), old.vocabulary)
    kept = {name: w for name, w in old.state_dict().items() if not name.startswith("listener.")}
    model.load_state_dict(kept, strict=False)
    return model


def set_rivals(model: WordModel, embeddings: Tensor) -> None:
    assert model.listener is not None
    model.listener.rivals = embeddings
    model.config = model.config.model_copy(update={"listener_rivals": len(embeddings)})


def _concept_words(vocabulary: Vocabulary, after: int) -> list[str]:
    return [word for word in vocabulary.words[after:] if word not in FUNCTION_WORDS]
