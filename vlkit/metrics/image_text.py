"""Scores that need no references: how well a frozen image-text model matches caption to image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from vlkit.errors import ImageError
from vlkit.loading.backbone import BackboneName
from vlkit.runtime.hardware import choose_device
from vlkit.text.encoder import TextEncoder
from vlkit.vision.embeddings import EmbeddingSource
from vlkit.vision.images import ImageSource

# Not the backbone of the bundled captioner, which would be marking its own work.
DEFAULT_JUDGE = "google/siglip-base-patch16-224"
_ROWS_AT_ONCE = 1024


class Match(NamedTuple):
    cosine: list[float]  # of each caption with its own image
    found: list[bool]  # whether each caption fits its own image better than all the others


def match_captions(
    captions: Sequence[str],
    images: Sequence[ImageSource],
    judge: str = DEFAULT_JUDGE,
    device: str | None = None,
) -> Match:
    backbone, hardware = BackboneName(name=judge).fetch(), choose_device(device)
    embeddings = EmbeddingSource(backbone, hardware).embed(images)
    if failure := next((entry for entry in embeddings if isinstance(entry, ImageError)), None):
        raise failure
    pictures = torch.stack([entry for entry in embeddings if isinstance(entry, torch.Tensor)])
    texts = TextEncoder(backbone, hardware)(captions)
    best = torch.cat([(rows @ pictures.T).argmax(dim=1) for rows in texts.split(_ROWS_AT_ONCE)])
    return Match((texts * pictures).sum(dim=1).tolist(), (best == torch.arange(len(best))).tolist())


def text_similarity(pairs: Sequence[tuple[str, str]], encoder: TextEncoder) -> float:
    """The mean cosine between the two texts of each pair."""
    first, second = map(encoder, zip(*pairs, strict=True))
    return float((first * second).sum(dim=1).mean())
