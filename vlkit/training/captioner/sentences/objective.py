"""Training the language-model captioner by cross-entropy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.captioning.decoding.grammar import SubwordGrammar
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.decoding.sentences import write_sentences
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.text.cleaning import as_phrase
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.captioner.grounding import Imagination
from vlkit.training.captioner.objective import CaptionObjective, CaptionSchedule, Group
from vlkit.training.processes import sharing_the_work
from vlkit.vision.regions import Regions

_FITTED_PHOTOS = 1500


class Sentences(CaptionObjective):
    def __init__(
        self,
        model: SentenceModel,
        corpus: Corpus,
        schedule: CaptionSchedule,
        embed: Callable[[Sequence[str]], Tensor],
        focused: Mapping[int, Tensor],
    ) -> None:
        """`focused` stands in for `model.focus` on the photos that its lenses were fitted on."""
        super().__init__(corpus, schedule)
        self.model, self.embed, self.focused = model, embed, focused
        self.proper = {name.text.split()[0] for name in model.lexicon.names}
        spelt = (self._phrases(example) for example in range(len(corpus)))
        model.learn_to_spell([phrase for own in spelt for phrase in own])
        self.grammar = SubwordGrammar(model.subwords)

    def _phrases(self, example: int) -> list[str]:
        limit = self.model.config.architecture.max_words
        phrases = (as_phrase(text, self.proper) for text in self.corpus.raw(example))
        return [" ".join(phrase.split()[:limit]) for phrase in phrases]

    def _ids(self, examples: Sequence[int]) -> list[list[list[int]]]:
        return [self.model.subwords.encode(self._phrases(example)) for example in examples]

    def _heard(self, examples: Sequence[int]) -> Tensor:
        """The text tower's embedding of all that is said of each picture."""
        return self.embed([f"{'. '.join(self._phrases(example))}." for example in examples])

    @cached_property
    def imagination(self) -> Imagination:
        chosen, embeddings = self.corpus.photos.sample_embeddings(_FITTED_PHOTOS)
        return Imagination(sharing_the_work(self._heard)(chosen), embeddings, keeps_clue=True)

    def epoch(self, generator: torch.Generator) -> list[int]:
        _ = self.text_count and self.imagination  # here all processes are in step
        return super().epoch(generator)

    def imagine(self, examples: list[int]) -> Tensor:
        return F.normalize(self.imagination.draw(self._heard(examples)), dim=-1)

    def weight(self, examples: Sequence[int]) -> float:
        return sum(len(ids) + 1 for own in self._ids(examples) for ids in own)

    def cost(self, example: int) -> float:
        return sum(map(len, self.corpus.raw(example)))

    def regrouped(self, groups: list[Group]) -> list[Group]:
        """One pass of the language model saves more than the padded regions cost."""
        if len(groups) == 1:
            return groups
        (photos, first), (texts, second) = groups
        texts = replace(
            texts, features=photos.features.new_zeros(len(texts), 0, photos.features.shape[2])
        )
        return [(Regions.join([photos, texts]), first + second)]

    def loss(self, regions: Regions, examples: list[int]) -> Tensor:
        own = zip(examples, self.model.focus(regions.embedding), strict=True)
        focused = [self.focused.get(example, usual).to(self.device) for example, usual in own]
        hints = self.model.hints_of_focused(torch.stack(focused))
        return self.model.caption_losses(regions, hints, self._ids(examples)).sum()

    def write(self, regions: Regions) -> list[str]:
        found = write_sentences(self.model, self.grammar, regions, SearchSettings(beams=2))
        return [best.text for best, *_ in found]
