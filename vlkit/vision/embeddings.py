"""Exact image embeddings for retrieval, each computed once through the feature store."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vlkit.errors import ImageError
from vlkit.loading.backbone import Backbone
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.images import ImageSource, path_of
from vlkit.vision.regions import RegionSettings
from vlkit.vision.store import FeatureStore, Progress


class EmbeddingSource:
    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        # In bfloat16, rounding would let an image's neighbours in a batch tip a close ranking.
        self.encoder = ImageEncoder(backbone, RegionSettings(source="none"), device, torch.float32)
        self.store = FeatureStore(self.encoder.identity)

    def embed(
        self, sources: Sequence[ImageSource], progress: Progress = lambda count: None
    ) -> list[Tensor | ImageError]:
        keys = self.store.fill(self.encoder, sources, progress)
        stored = [key for key in keys if isinstance(key, str)]
        embeddings = iter(self.store.read(stored).embedding.unbind() if stored else ())
        results: list[Tensor | ImageError] = []
        for source, key in zip(sources, keys, strict=True):
            if isinstance(key, str):
                results.append(next(embeddings))
            else:
                results.append(ImageError(f"{path}: {key}") if (path := path_of(source)) else key)
        return results
