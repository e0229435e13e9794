"""Which regions and relations the encoder favoured, for a person to review."""

import torch

from vlkit.captioning.model.encoder import RegionEncoder
from vlkit.captioning.model.layers import EncoderLayer
from vlkit.captioning.results import Explanation
from vlkit.vision.regions import Regions

_SHOWN = 3


def explain_regions(encoder: RegionEncoder, regions: Regions) -> list[Explanation]:
    tokens, boxes, mask = encoder.embed(regions)
    first = encoder.layers[0]
    assert isinstance(first, EncoderLayer)
    real = mask.clone()
    real[:, 0] = False  # the whole image is no news

    salience = torch.full_like(boxes[..., 0], -torch.inf)
    if encoder.salience is not None:
        salience = encoder.salience(tokens, mask).masked_fill(~real, -torch.inf)
    strength = torch.full((*mask.shape, mask.shape[1]), -torch.inf, device=mask.device)
    if first.relations is not None:
        bias = first.relations(first.norm(tokens), encoder.geometry(boxes))
        # Only differences within a query's row reach the attention.
        strength = bias.masked_fill(~mask[:, None, None], -torch.inf).softmax(dim=-1).mean(dim=1)
        strength = strength.masked_fill(~(real[:, None] & real[:, :, None]), -torch.inf)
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
