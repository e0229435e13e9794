"""The model that a captioner's training starts from: a new one, or an old one with new words."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.captioning.config import Architecture, CaptionerConfig
from vlkit.captioning.model.word_model import CaptionModel
from vlkit.loading.backbone import BackboneName
from vlkit.text.english import FUNCTION_WORDS
from vlkit.text.vocabulary import UNKNOWN, Vocabulary
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.captioner.grounding import fit_lens
from vlkit.training.captioner.word_ids import CaptionIds
from vlkit.vision.regions import RegionSettings

Embed = Callable[[Sequence[str]], Tensor] | None  # None where there is no backbone


def new_model(
    architecture: Architecture,
    backbone: BackboneName | None,
    regions: RegionSettings,
    corpus: Corpus,
    min_count: int,
    embed: Embed,
) -> CaptionModel:
    counts, captions = corpus.count_words()
    vocabulary = Vocabulary().extended(counts, min_count)
    words = _concept_words(vocabulary, after=UNKNOWN + 1) if architecture.concepts and embed else []
    _, embeddings = corpus.photos.sample_embeddings()
    config = CaptionerConfig(
        backbone=backbone,
        regions=regions,
        architecture=architecture,
        embedding_size=embeddings.shape[1],
        feature_size=corpus.photos.read([0]).features.shape[2],
        concept_words=len(words),
    )
    model = CaptionModel(config, vocabulary)
    model.encoder.embedding_mean = embeddings.mean(dim=0)
    model.encoder.embedding_scale = 1 / (embeddings - embeddings.mean(dim=0)).std().clamp(min=1e-3)
    if embed and (concepts := model.concepts) is not None:
        vectors = embed(_prompts(words))
        concepts.word_ids = torch.tensor(vocabulary.encode(words))
        concepts.centre = vectors.mean(dim=0)
        concepts.vectors = F.normalize(vectors - concepts.centre, dim=-1)
        concepts.bias = _log_priors(words, counts, captions)
        fit_lens(model, corpus.photos, CaptionIds(corpus, vocabulary, architecture.max_words))
    return model


def with_new_words(old: CaptionModel, corpus: Corpus, min_count: int, embed: Embed) -> CaptionModel:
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
            "concepts.vectors", F.normalize(embed(_prompts(words)) - old.concepts.centre, dim=-1)
        )
        append("concepts.bias", _log_priors(words, counts, captions) - 1)
    total = old.config.concept_words + len(words)
    model = CaptionModel(old.config.model_copy(update={"concept_words": total}), vocabulary)
    model.load_state_dict(state)
    return model


def with_new_listener(old: CaptionModel) -> CaptionModel:
    """It has no rivals yet."""
    sizes = {"listener_words": len(old.vocabulary), "listener_rivals": 0}
    model = CaptionModel(old.config.model_copy(update=sizes), old.vocabulary)
    kept = {name: w for name, w in old.state_dict().items() if not name.startswith("listener.")}
    model.load_state_dict(kept, strict=False)
    return model


def set_rivals(model: CaptionModel, embeddings: Tensor) -> None:
    assert model.listener is not None
    model.listener.rivals = embeddings
    model.config = model.config.model_copy(update={"listener_rivals": len(embeddings)})


def _concept_words(vocabulary: Vocabulary, after: int) -> list[str]:
    return [word for word in vocabulary.words[after:] if word not in FUNCTION_WORDS]


def _prompts(words: list[str]) -> list[str]:
    return [f"a photo of {word}." for word in words]


def _log_priors(words: list[str], counts: Counter[str], captions: int) -> Tensor:
    return torch.tensor([counts[word] / captions for word in words]).log()
