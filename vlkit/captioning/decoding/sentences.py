"""From regions to a language model's captions: search, and then a choice among the beams."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vlkit.captioning.decoding.endings import Hypothesis, reranked
from vlkit.captioning.decoding.grammar import SubwordGrammar
from vlkit.captioning.decoding.search import SearchSettings, search
from vlkit.captioning.model.hints import Hints
from vlkit.captioning.model.lexicon import Guess
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.text.cleaning import as_sentence, words_of
from vlkit.text.english import holds_phrase, is_broken, put_in
from vlkit.text.vocabulary import END, UNKNOWN
from vlkit.vision.regions import Regions

_SPARES = 8
_BROKEN_PENALTY = 2.0
_OWN_NAME_GAIN = 2.0  # with much more, the name is written over and over
_NO_SUPPORT = -6.0


class Signs(NamedTuple):
    """What tells a right caption from a wrong one."""

    score: float
    named: float  # the probability of the likeliest name that it uses
    support: float  # the mean log-probability that the picture gives its words
    weakest: float  # and the least


class Sentence(NamedTuple):
    text: str
    signs: Signs


@torch.no_grad()
def write_sentences(
    model: SentenceModel,
    grammar: SubwordGrammar,
    regions: Regions,
    settings: SearchSettings,
    seeds: Sequence[int] | None = None,
) -> list[list[Sentence]]:
    """Each picture's `n_best` captions, best first."""
    hints, wanted = model.hints(regions.embedding), settings.n_best
    is_choosing = not settings.sample and settings.beams > 1
    if is_choosing:
        settings = settings.model_copy(update={"n_best": max(settings.beams, wanted)})
    memory = model.read(regions, hints)
    guidance = None if settings.sample else _guidance(model, hints)
    found = search(model, grammar, memory, settings, seeds, guidance, _SPARES * is_choosing)
    for own, (best, *_) in zip(found, hints.names, strict=True):
        if best.ousts:
            texts = [put_in(best.name, best.ousts, model.subwords.decode(h.ids)) for h in own]
            spelt = zip(own, model.subwords.encode(texts), strict=True)
            own[:] = [old if UNKNOWN in ids else old._replace(ids=ids) for old, ids in spelt]
    if is_choosing:
        found = [_ranked(model, hints, row, own) for row, own in enumerate(found)]
    if guidance is not None:
        found = [_less_ending(own, model.config.ranking.ending) for own in found]
    return [sentences_of(model, hints, row, own[:wanted]) for row, own in enumerate(found)]


def sentences_of(
    model: SentenceModel, hints: Hints, picture: int, found: list[Hypothesis]
) -> list[Sentence]:
    def sentence(ids: list[int], score: float) -> Sentence:
        words = words_of(text := model.subwords.decode(ids))
        support = model.reader.support(hints.words[picture], words).tolist() or [_NO_SUPPORT]
        named = _named(words, hints.names[picture])
        return Sentence(text, Signs(score, named, sum(support) / len(support), min(support)))

    return [sentence(*hypothesis) for hypothesis in found]


def _guidance(model: SentenceModel, hints: Hints) -> Tensor:
    """Left alone, the model rounds a sentence off with a likely detail that is not there."""
    ranking = model.config.ranking
    guidance = -ranking.doubt * model.reader.shortfalls(hints, ranking.plausible)
    guidance[:, END] = ranking.ending
    for own, (best, *_) in zip(guidance, hints.names, strict=True):
        if best.ousts:
            own[model.subwords.encode([best.name])[0][0]] = _OWN_NAME_GAIN
    return guidance


def _less_ending(found: list[Hypothesis], gain: float) -> list[Hypothesis]:
    """The gain for ending says nothing of how sure the model is. The order stays."""
    share = gain / (len(found[0].ids) + 1)
    return [Hypothesis(ids, score - share) for ids, score in found]


def _named(words: list[str], guesses: list[Guess]) -> float:
    return max((g.probability for g in guesses if holds_phrase(words, g.name)), default=0.0)


def _ranked(
    model: SentenceModel, hints: Hints, picture: int, found: list[Hypothesis]
) -> list[Hypothesis]:
    # "On grass" and "on grass," would be printed alike.
    found = list({as_sentence(model.subwords.decode(h.ids)): h for h in found[::-1]}.values())
    ranking = model.config.ranking
    weight = _OWN_NAME_GAIN if hints.names[picture][0].ousts else ranking.named

    def merit(text: str, signs: Signs) -> float:
        support = model.reader.support(hints.words[picture], sorted(set(words_of(text))))
        evidence = ranking.borne_out * float((support.exp() - ranking.evident).sum())
        return weight * signs.named + evidence - _BROKEN_PENALTY * is_broken(text)

    merits = [merit(*sentence) for sentence in sentences_of(model, hints, picture, found)]
    return reranked(found, torch.tensor(merits), 1.0)
