"""Captions that pick a photo out from its look-alikes, with the retrieval side as the listener."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.captioning.decoding.endings import Hypothesis, reranked
from vlkit.captioning.decoding.kinds import around_blanks
from vlkit.captioning.decoding.relation_writer import RelationWriter
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.model.listener import recognition
from vlkit.captioning.results import Caption
from vlkit.errors import ImageError
from vlkit.text.encoder import TextEncoder
from vlkit.vision.embeddings import EmbeddingSource
from vlkit.vision.images import ImageSource
from vlkit.vision.regions import Regions
from vlkit.vision.towers.preprocessing import View

_RIVALS = 32  # the most alike; the rest of a large group are no danger
_SAME = 0.9999  # the photo itself, or a copy, which no caption could tell from it
_SHIFT, _TEMPERATURE = 0.5, 0.8
_BEAMS, _SAMPLES, _FINALISTS = 8, 32, 8
_WEIGHT = 2.0
_AT_ONCE = 256


class Judge:
    """The backbone's exact pass and its text tower, as resolving uses them."""

    def __init__(self, writer: RelationWriter) -> None:
        backbone = writer.images.backbone
        self.images = EmbeddingSource(backbone, writer.device)
        self.texts = TextEncoder.repeatable(backbone, writer.device)

    def embed_group(self, images: Iterable[ImageSource]) -> list[Tensor]:
        """An image that cannot be read is no rival, and is reported when its own turn comes."""
        remaining, embeddings = iter(images), []
        while batch := list(islice(remaining, _AT_ONCE)):
            embeddings += [e for e in self.images.embed(batch) if isinstance(e, Tensor)]
        return embeddings


class DistinctWriter:
    """Drafts many captions, and the listener chooses the one that best picks the photo out."""

    def __init__(self, writer: RelationWriter, judge: Judge, group: Tensor) -> None:
        self.writer, self.judge, self.group = writer, judge, group
        self.batch_size = writer.images.batch_size

    def prepare(self, source: ImageSource) -> tuple[View, Tensor] | None:
        if (view := self.writer.prepare(source)) is None:
            return None
        (embedding,) = self.judge.images.embed([source])
        if isinstance(embedding, ImageError):
            raise embedding
        return view, embedding

    def write(self, batch: Sequence[tuple[View, Tensor] | None]) -> list[Caption]:
        return around_blanks(self._write_photos, batch)

    def _write_photos(self, photos: list[tuple[View, Tensor]]) -> list[Caption]:
        views, embeddings = zip(*photos, strict=True)
        regions = self.writer.images.encode(views)
        found = [self._choose(regions[[row]], own) for row, own in enumerate(embeddings)]
        return self.writer.captions_of(regions, found)

    @torch.no_grad()
    def _choose(self, photo: Regions, own: Tensor) -> list[Hypothesis]:
        likeness = self.group @ own
        likeness, nearest = likeness.masked_fill(likeness > _SAME, -torch.inf).topk(
            min(_RIVALS, len(self.group))
        )
        likeness, rivals = likeness[likeness.isfinite()], self.group[nearest[likeness.isfinite()]]
        typical = (10 * likeness).softmax(dim=0) @ rivals if len(rivals) else own
        return self._judged(self._drafts(photo, own - typical), own, rivals)

    def _drafts(self, photo: Regions, difference: Tensor) -> list[Hypothesis]:
        """The usual beams, and samples for a photo that is further from its rivals than this is."""
        writer, asked = self.writer, self.writer.settings
        moved = F.normalize(photo.embedding + _SHIFT * difference.to(writer.device), dim=-1)
        width = max(_BEAMS, asked.beams, asked.n_best)
        beams = SearchSettings(n_best=width, max_words=asked.max_words)
        drawing = {"sample": True, "n_best": _SAMPLES, "temperature": _TEMPERATURE}
        samples = asked.model_copy(update=drawing)
        drafts: dict[tuple[int, ...], Hypothesis] = {}
        with writer.computing():
            for seen, settings in [(photo, beams), (replace(photo, embedding=moved), samples)]:
                for draft in writer.draft(photo, seen, settings):
                    drafts.setdefault(tuple(draft.ids), draft)
        return list(drafts.values())

    def _judged(self, drafts: list[Hypothesis], own: Tensor, rivals: Tensor) -> list[Hypothesis]:
        """A model's own listener, where it has one, spares the text tower most drafts."""
        wanted = self.writer.settings.n_best

        def ranked(drafts: list[Hypothesis], heard: Tensor) -> list[Hypothesis]:
            return reranked(drafts, recognition(heard.cpu(), own, rivals), _WEIGHT)

        if (guessed := self.writer.hear(drafts)) is not None:
            best = ranked(drafts, guessed)[: max(_FINALISTS, wanted)]
            drafts = [draft for draft in drafts if draft.ids in [ids for ids, _ in best]]
        texts = [self.writer.text_of(ids) for ids, _ in drafts]
        return ranked(drafts, self.judge.texts(texts))[:wanted]
