"""Which regions and relations the encoder favoured, for a person to review."""

import torch
from torch import Tensor

from vlkit.captioning.model.layers import EncoderLayer
from vlkit.captioning.model.relations.encoder import RegionEncoder
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.captioning.results import Explanation
from vlkit.text.cleaning import words_of
from vlkit.text.english import holds_phrase
from vlkit.vision.regions import Regions

_SHOWN, _NEAR_BEST = 3, 0.6


def locate_names(model: SentenceModel, regions: Regions, captions: list[str]) -> Tensor:
    """How much each region speaks for the first name in the caption: (images, regions)."""
    vectors = []
    for guesses, caption in zip(model.hints(regions.embedding).names, captions, strict=True):
        words = words_of(caption)
        openings = (words[:size] for size in range(1, len(words) + 1))
        used = (guess for own in openings for guess in guesses if holds_phrase(own, guess.name))
        vectors.append(model.lexicon.vector_of(next(used, guesses[0]).name))
    return (regions.features @ (torch.stack(vectors) @ model.locator.T)[..., None])[..., 0]


def explain_regions(
    encoder: RegionEncoder, regions: Regions, named: Tensor | None = None
) -> list[Explanation]:
    """The regions are those that speak for the name, or without `named` those that ASFA weights."""
    tokens, boxes, mask = encoder.embed(regions)
    first = encoder.layers[0]
    assert isinstance(first, EncoderLayer)
    real = mask.clone()
    real[:, 0] = False  # the whole image is no news

    salience = torch.full_like(boxes[..., 0], -torch.inf)
    if named is not None and named.numel():
        lead = named - named.masked_fill(~regions.mask, 0).sum(1, True) / regions.mask.sum(1, True)
        lead = lead.masked_fill(~regions.mask, -torch.inf)
        salience[:, 1:] = lead.where(lead >= _NEAR_BEST * lead.amax(1, True), -torch.inf)
    elif encoder.salience is not None:
        salience = encoder.salience(tokens, mask).masked_fill(~real, -torch.inf)
    strength = torch.full((*mask.shape, mask.shape[1]), -torch.inf, device=mask.device)
    if first.relations is not None:
        bias = first.relations(first.norm(tokens), encoder.geometry(boxes))
        # Only differences within a query's row reach the attention.
        strength = bias.masked_fill(~mask[:, None, None], -torch.inf).softmax(dim=-1).mean(dim=1)
        strength = strength.masked_fill(~(real[:, None] & real[:, :, None]), -torch.inf)
        if named is not None:
            strength = strength.masked_fill(salience.isinf()[..., None], -torch.inf)
        strength.diagonal(dim1=1, dim2=2).fill_(-torch.inf)

    def best(scores: torch.Tensor) -> list[int]:
        top = scores.flatten().topk(min(_SHOWN, scores.numel()))
        return top.indices[top.values.isfinite()].tolist()

    explanations = []
    for own, weights, pairs in zip(boxes.tolist(), salience, strength, strict=True):
        ends = [divmod(index, len(own)) for index in best(pairs)]
        relations = [(tuple(own[query]), tuple(own[key])) for query, key in ends]
        explanations.append(Explanation([tuple(own[index]) for index in best(weights)], relations))
    return explanations
