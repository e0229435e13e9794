"""From regions to word-level captions: guided search, and then the listener's pick."""

from collections.abc import Sequence

import torch

from vlkit.captioning.decoding.endings import Hypothesis, reranked
from vlkit.captioning.decoding.grammar import Grammar
from vlkit.captioning.decoding.search import SearchSettings, search
from vlkit.captioning.model.word_model import WordModel
from vlkit.vision.regions import Regions

_SPARES = 14


@torch.no_grad()
def write_captions(
    model: WordModel,
    grammar: Grammar,
    regions: Regions,
    settings: SearchSettings,
    seeds: Sequence[int] | None = None,
) -> list[list[Hypothesis]]:
    """Each image's `n_best` captions, best first."""
    memory, guidance = model.encode(regions), model.guidance(regions)
    if model.listener is None or settings.sample or settings.beams == 1:
        return search(model, grammar, memory, settings, seeds, guidance)
    every_beam = settings.model_copy(update={"n_best": max(settings.beams, settings.n_best)})
    found = search(model, grammar, memory, every_beam, seeds, guidance, _SPARES)
    images = [image for image, own in enumerate(found) for _ in own]
    captions = [ids for own in found for ids, _ in own]
    picked = model.recognise(captions, regions.embedding[images])
    picked -= model.config.word_choice.word_cost * picked.new_tensor([len(ids) for ids in captions])
    return [
        reranked(own, part, model.config.word_choice.listener_weight)[: settings.n_best]
        for own, part in zip(found, picked.split([len(own) for own in found]), strict=True)
    ]
