"""Writing captions with the word-level captioner."""

from pathlib import Path

import torch
from torch import Tensor

from vlkit.captioning.decoding.endings import Hypothesis
from vlkit.captioning.decoding.grammar import Grammar
from vlkit.captioning.decoding.kinds import Kinds
from vlkit.captioning.decoding.relation_writer import RelationWriter
from vlkit.captioning.decoding.search import SearchSettings, search
from vlkit.captioning.decoding.words import write_captions
from vlkit.captioning.model.explanation import explain_regions
from vlkit.captioning.model.word_model import WordModel
from vlkit.captioning.results import Alternative, Caption
from vlkit.runtime.hardware import fastest_dtype
from vlkit.text.cleaning import as_sentence
from vlkit.text.english import COLOURS, POINTING
from vlkit.vision.regions import Regions

# "A black and white close up photo" can be true of an image that the model makes nothing of.
_FRAMING = POINTING | COLOURS | {"close", "closeup", "view"}


class WordWriter(RelationWriter):
    def __init__(
        self, folder: Path, device: torch.device, settings: SearchSettings, explain: bool
    ) -> None:
        self.model, self.explain = WordModel.load(folder).to(device), explain
        # On a GPU the head waits for Python, and not for its arithmetic.
        dtype = fastest_dtype(device) if device.type == "cpu" else torch.float32
        self.model.pack(dtype)
        self.grammar = Grammar(self.model.vocabulary).to(device)
        self.kinds = Kinds.load(folder) if self.model.config.backbone else None
        super().__init__(self.model, device, dtype, settings)

    def _write(self, regions: Regions, seeds: list[int] | None) -> list[Caption]:
        with self.computing():
            found = write_captions(self.model, self.grammar, regions, self.settings, seeds)
        return self.captions_of(regions, found)

    def draft(self, photo: Regions, seen: Regions, settings: SearchSettings) -> list[Hypothesis]:
        memory, guidance = self.model.encode(seen), self.model.guidance(photo)
        return search(self.model, self.grammar, memory, settings, [settings.seed], guidance)[0]

    def text_of(self, ids: list[int]) -> str:
        return " ".join(self.model.vocabulary.decode(ids))

    def hear(self, drafts: list[Hypothesis]) -> Tensor | None:
        return self.model.hear([ids for ids, _ in drafts]) if self.model.listener else None

    @torch.no_grad()
    def captions_of(self, regions: Regions, found: list[list[Hypothesis]]) -> list[Caption]:
        model, choice = self.model, self.model.config.word_choice
        nothing = [None] * len(regions)
        kinds = self.kinds(regions.embedding) if self.kinds else nothing
        explanations = explain_regions(model.encoder, regions) if self.explain else nothing
        supports = self._supports(regions, [best for best, *_ in found])

        captions = []
        for own, kind, why, support in zip(found, kinds, explanations, supports, strict=True):
            best, *rest = (Alternative(as_sentence(self.text_of(ids)), score) for ids, score in own)
            is_trusted = support >= choice.min_support and best.score >= choice.min_score
            written = Caption(*best, "ok" if is_trusted else "uncertain", None, tuple(rest), why)
            captions.append(kind if kind and support < choice.clear_support else written)
        return captions

    def _supports(self, regions: Regions, captions: list[Hypothesis]) -> list[float]:
        model, words = self.model, self.model.vocabulary.words
        if model.concepts is None:  # no evidence either way
            return [model.config.word_choice.min_support] * len(captions)
        claims = [[i for i in ids if words[i] not in _FRAMING] for ids, _ in captions]
        return model.concepts.support(model.encoder.standardise(regions.embedding), claims)
