"""Exact image embeddings for retrieval. A file's is computed once, through the feature store."""

import threading
from collections.abc import Sequence

import torch
from cachetools import LRUCache
from torch import Tensor

from vlkit.errors import ImageError
from vlkit.loading.backbone import Backbone
from vlkit.vision.batches import prepare_ahead
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.images import ImageSource, content_hash, path_of
from vlkit.vision.regions import RegionSettings
from vlkit.vision.store import FeatureStore, Progress
from vlkit.vision.towers.preprocessing import View

_RECENT_IMAGES = 4096


class EmbeddingSource:
    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        # In bfloat16, rounding would let an image's neighbours in a batch tip a close ranking.
        self.encoder = ImageEncoder(backbone, RegionSettings(source="none"), device, torch.float32)
        self.store = FeatureStore(self.encoder.identity)
        self._recent: LRUCache[str, Tensor] = LRUCache(_RECENT_IMAGES)
        self._lock = threading.Lock()

    def embed(
        self, sources: Sequence[ImageSource], progress: Progress = lambda count: None
    ) -> list[Tensor | ImageError]:
        """Bytes and PIL images may be someone's uploads, so nothing of them goes to disk."""
        files = [source for source in sources if path_of(source) is not None]
        others = [source for source in sources if path_of(source) is None]
        stored, unstored = iter(self._stored(files, progress)), iter(self._unstored(others))
        progress(len(others))
        return [next(unstored if path_of(source) is None else stored) for source in sources]

    def _stored(self, files: list[ImageSource], progress: Progress) -> list[Tensor | ImageError]:
        keys = self.store.fill(self.encoder, files, progress)
        stored = [key for key in keys if isinstance(key, str)]
        embeddings = iter(self.store.read(stored).embedding.unbind() if stored else ())
        return [
            next(embeddings) if isinstance(key, str) else ImageError(f"{path_of(file)}: {key}")
            for file, key in zip(files, keys, strict=True)
        ]

    def _unstored(self, images: list[ImageSource]) -> list[Tensor | ImageError]:
        results: list[Tensor | ImageError] = []
        for batch in prepare_ahead(images, self._recall_or_view, self.encoder.batch_size):
            new = dict(own for _, own in batch if isinstance(own, tuple))
            rows = self.encoder.encode(list(new.values())).embedding.cpu() if new else ()
            embeddings = {key: row.clone() for key, row in zip(new, rows, strict=True)}
            with self._lock:
                self._recent.update(embeddings)
            results += [embeddings[own[0]] if isinstance(own, tuple) else own for _, own in batch]
        return results

    def _recall_or_view(self, image: ImageSource) -> Tensor | tuple[str, View]:
        key = content_hash(image)
        with self._lock:
            known = self._recent.get(key)
        return (key, self.encoder.view(image)) if known is None else known
