"""Writing captions with the language-model captioner, which the bundled one is."""

from collections.abc import Sequence
from pathlib import Path

import torch

from vlkit.captioning.decoding.endings import Hypothesis
from vlkit.captioning.decoding.grammar import SubwordGrammar
from vlkit.captioning.decoding.relation_writer import RelationWriter
from vlkit.captioning.decoding.search import SearchSettings, search
from vlkit.captioning.decoding.sentences import Sentence, sentences_of, write_sentences
from vlkit.captioning.model.explanation import explain_regions, locate_names
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.captioning.results import Alternative, Caption
from vlkit.data.name_lists import Name
from vlkit.runtime.hardware import fastest_dtype
from vlkit.text.cleaning import as_sentence
from vlkit.text.encoder import TextEncoder
from vlkit.text.english import is_broken
from vlkit.vision.regions import Regions

_USUAL_WIDTH = 5  # with more rows a picture, batches shrink, so that memory does not grow


class SentenceWriter(RelationWriter):
    def __init__(
        self,
        folder: Path,
        device: torch.device,
        settings: SearchSettings,
        explain: bool,
        names: Sequence[Name] = (),
    ) -> None:
        dtype = fastest_dtype(device)
        self.model, self.explain = SentenceModel.load(folder, dtype), explain
        config = self.model.config
        if "beams" not in settings.model_fields_set:
            settings = settings.model_copy(update={"beams": config.ranking.beams})
        super().__init__(self.model, device, dtype, settings)
        width = max(settings.n_best, 1 if settings.sample else settings.beams, _USUAL_WIDTH)
        self.batch_size = max(1, self.batch_size * _USUAL_WIDTH // width)
        if names:
            embed = TextEncoder(self.images.backbone, device, dtype)
            self.model.use_lexicon(
                self.model.lexicon.extended(names, embed, config.naming.added_bias)
            )
        self.model.to(device).pack()
        self.grammar = SubwordGrammar(self.model.subwords).to(device)

    def _write(self, regions: Regions, seeds: list[int] | None) -> list[Caption]:
        with self.computing():
            found = write_sentences(self.model, self.grammar, regions, self.settings, seeds)
        return self._finished(regions, found)

    def draft(self, photo: Regions, seen: Regions, settings: SearchSettings) -> list[Hypothesis]:
        model = self.model
        # Moving the embedding brings out details, but would bring out wrong names too.
        hints = model.hints(seen.embedding)._replace(names=model.hints(photo.embedding).names)
        (found,) = search(model, self.grammar, model.read(seen, hints), settings, [settings.seed])
        return [draft for draft in found if not is_broken(self.text_of(draft.ids))] or found

    def text_of(self, ids: list[int]) -> str:
        return self.model.subwords.decode(ids)

    def captions_of(self, regions: Regions, found: list[list[Hypothesis]]) -> list[Caption]:
        hints = self.model.hints(regions.embedding)
        sentences = [sentences_of(self.model, hints, *own) for own in enumerate(found)]
        return self._finished(regions, sentences)

    @torch.no_grad()
    def _finished(self, regions: Regions, found: list[list[Sentence]]) -> list[Caption]:
        trust, explanations = self.model.config.trust, None
        if self.explain:
            named = locate_names(self.model, regions, [best.text for best, *_ in found])
            explanations = explain_regions(self.model.encoder, regions, named)
        captions = []
        for row, own in enumerate(found):
            best, *rest = (Alternative(as_sentence(text), signs.score) for text, signs in own)
            status = "ok" if trust.logit(own[0].signs) > 0 else "uncertain"
            why = explanations[row] if explanations else None
            captions.append(Caption(*best, status, None, tuple(rest), why))  # type: ignore[arg-type]
        return captions
