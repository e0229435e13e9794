"""The loaded models that all of a resolver's conversations share."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from vlkit import __version__
from vlkit.errors import ImageError
from vlkit.loading.model_folder import write_config, write_weights
from vlkit.resolution.arrays import Vector
from vlkit.resolution.config import KIND, ResolverConfig
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.memory.linker import LINKER_WEIGHTS, Linker
from vlkit.storage.fingerprint import digest
from vlkit.text.encoder import TextEncoder
from vlkit.vision.embeddings import EmbeddingSource
from vlkit.vision.images import ImageSource
from vlkit.vision.store import Progress


@dataclass
class Models:
    config: ResolverConfig
    crdg: Crdg
    linker: Linker | None  # None for the plain method
    nouns: Nouns
    text_encoder: TextEncoder
    image_source: EmbeddingSource
    # Tokenizers keep settings between calls, and one pass already uses every core.
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def backbone_revision(self) -> str:
        return self.text_encoder.backbone.revision

    @property
    def memory_fingerprint(self) -> str:
        """Of all but a history that decides what memory makes of a mention."""
        weights = (self.linker.state_dict() if self.linker else {}) | self.nouns.embeddings
        values = (name + own.float().numpy().tobytes().hex() for name, own in weights.items())
        return digest([__version__, self.config.model_dump_json(), *sorted(values)])

    def embed_images(
        self, images: Iterable[ImageSource], progress: Progress = lambda count: None
    ) -> list[Tensor | ImageError]:
        return self.image_source.embed(list(images), progress)

    def embed_named(self, images: Mapping[str, ImageSource]) -> dict[str, Vector]:
        """Raises if any image cannot be read."""
        embeddings = {}
        for name, result in zip(images, self.embed_images(images.values()), strict=True):
            if isinstance(result, ImageError):
                raise result
            embeddings[str(name)] = result.numpy()
        return embeddings

    def embed_texts(self, texts: Sequence[str]) -> Vector:
        return self.text_encoder(texts).numpy()

    def save(self, folder: Path) -> None:
        assert self.linker is not None
        self.crdg.save(folder)
        self.nouns.save(folder)
        write_weights(folder / LINKER_WEIGHTS, self.linker.state_dict())
        write_config(folder, KIND, self.config)
