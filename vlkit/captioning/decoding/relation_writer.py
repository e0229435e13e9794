"""Writing captions with vlkit's own head."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from vlkit.captioning.decoding.grammar import Grammar
from vlkit.captioning.decoding.kinds import Kinds, around_blanks, is_flat
from vlkit.captioning.decoding.search import Hypothesis, SearchSettings
from vlkit.captioning.decoding.writing import write_captions
from vlkit.captioning.model.explanation import explain_regions
from vlkit.captioning.model.word_model import CaptionModel
from vlkit.captioning.results import Alternative, Caption
from vlkit.errors import DataError, ModelError
from vlkit.runtime.hardware import fastest_dtype, varying_lengths
from vlkit.text.cleaning import as_sentence
from vlkit.text.english import COLOURS, POINTING
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.images import ImageSource
from vlkit.vision.regions import Regions
from vlkit.vision.towers.preprocessing import View

# A caption is uncertain when the image gives its content words less than this mean probability,
# or when its own score is this low.
_MIN_SUPPORT, _MIN_SCORE = 0.14, -1.5
_CLEAR_SUPPORT = 0.3  # a scene this plain is described, even if banners make it look like a screen
# "A black and white close up photo" can be true of an image that the model makes nothing of.
_FRAMING = POINTING | COLOURS | {"close", "closeup", "view"}


class RelationWriter:
    def __init__(
        self, folder: Path, device: torch.device, settings: SearchSettings, explain: bool
    ) -> None:
        self.device, self.settings, self.explain = device, settings, explain
        self.model = CaptionModel.load(folder).to(device)
        # On a GPU the head waits for Python, and not for its arithmetic.
        self.dtype = fastest_dtype(device) if device.type == "cpu" else torch.float32
        self.model.pack(self.dtype)
        self.grammar = Grammar(self.model.vocabulary).to(device)
        self.generator = torch.Generator().manual_seed(settings.seed)
        self.encoder, self.kinds, config = None, None, self.model.config
        if config.backbone is not None:
            self.encoder = ImageEncoder(config.backbone.fetch(), config.regions, device)
            self.kinds = Kinds.load(folder)
            _ = self.encoder.tower  # a model that cannot load should say so before any work
        self.batch_size = 32 if device.type == "cpu" else 128

    @property
    def images(self) -> ImageEncoder:
        if self.encoder is None:
            raise DataError("this model was trained on bottom-up features, and cannot read images")
        return self.encoder

    def prepare(self, source: ImageSource) -> View | None:
        """None stands for a blank image."""
        view = self.images.view(source)
        return None if is_flat(view.image) else view

    def write(self, batch: Sequence[View | None]) -> list[Caption]:
        return around_blanks(lambda views: self.write_regions(self.images.encode(views)), batch)

    @contextmanager
    def computing(self) -> Iterator[None]:
        with varying_lengths(), torch.autocast("cpu", enabled=self.dtype == torch.bfloat16):
            yield

    def write_regions(self, regions: Regions) -> list[Caption]:
        regions = regions.to(self.device)
        with self.computing():
            found = write_captions(self.model, self.grammar, regions, self.settings, self.generator)
        return self.captions_of(regions, found)

    @torch.no_grad()
    def captions_of(self, regions: Regions, found: list[list[Hypothesis]]) -> list[Caption]:
        """Each image's hypotheses as sentences, with their status."""
        model = self.model
        if not all(found):
            raise ModelError("the model's vocabulary has no words that make a sentence")
        nothing = [None] * len(regions)
        kinds = self.kinds(regions.embedding) if self.kinds else nothing
        explanations = explain_regions(model.encoder, regions) if self.explain else nothing
        supports = self._supports(regions, [best for best, *_ in found])

        captions = []
        for own, kind, why, support in zip(found, kinds, explanations, supports, strict=True):
            best, *rest = (
                Alternative(as_sentence(model.vocabulary.decode(ids)), score) for ids, score in own
            )
            is_trusted = support >= _MIN_SUPPORT and best.score >= _MIN_SCORE
            written = Caption(*best, "ok" if is_trusted else "uncertain", None, tuple(rest), why)
            captions.append(kind if kind and support < _CLEAR_SUPPORT else written)
        return captions

    def _supports(self, regions: Regions, captions: list[Hypothesis]) -> list[float]:
        model, words = self.model, self.model.vocabulary.words
        if model.concepts is None:  # no evidence either way
            return [_MIN_SUPPORT] * len(captions)
        claims = [[i for i in ids if words[i] not in _FRAMING] for ids, _ in captions]
        return model.concepts.support(model.encoder.standardise(regions.embedding), claims)
