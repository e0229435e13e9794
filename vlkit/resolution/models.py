"""The loaded models that all of a resolver's conversations share."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from vlkit import __version__
from vlkit.errors import DataError, ImageError
from vlkit.loading.model_folder import write_config, write_weights
from vlkit.resolution.arrays import Vector
from vlkit.resolution.config import KIND, ResolverConfig
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.memory.linker import LINKER_WEIGHTS, Linker
from vlkit.resolution.requests.fit import Fit
from vlkit.resolution.requests.reader import Reader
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
    reader: Reader | None = None  # these two come together, and not with the plain method
    fit: Fit | None = None
    # Tokenizers keep settings between calls, and one pass already uses every core.
    lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def load(
        cls, folder: Path, config: ResolverConfig, device: torch.device, is_plain: bool = False
    ) -> Self:
        """They can still be trained and saved."""
        linker = None if is_plain else Linker().load(folder)
        crdg = Crdg(config.crdg, device, torch.float32).load(folder)
        backbone = config.backbone.fetch()
        texts, images = TextEncoder.repeatable(backbone, device), EmbeddingSource(backbone, device)
        models = cls(config, crdg, linker, Nouns.load(folder), texts, images)
        return models if is_plain else models.with_reader(folder, device)

    def with_reader(self, folder: Path, device: torch.device) -> Self:
        """If the model has one."""
        if not self.config.reader:
            return self
        reader = Reader(self.config.reader, device).load(folder)
        return replace(self, reader=reader.eval(), fit=Fit(self.nouns).load(folder))

    def frozen(self) -> Self:
        """As fast as they can run, and no longer trainable."""
        self.crdg.frozen()
        if self.reader:
            self.reader.frozen()
        return self

    @property
    def backbone_revision(self) -> str:
        return self.text_encoder.backbone.revision

    def check_backbone(self, revision: str, source: str) -> None:
        """Saved embeddings mean nothing to another backbone."""
        folder = self.text_encoder.backbone.folder
        # Up to 0.5.0, any model in a folder under snapshots/ went by that folder's name.
        former = [folder.name] if folder.parent.name == "snapshots" else []
        if revision not in (self.backbone_revision, *former):
            raise DataError(f"{source} was saved with another backbone (revision {revision})")

    @property
    def memory_fingerprint(self) -> str:
        """Of all but a history that decides what memory makes of a mention."""
        weights = (self.linker.state_dict() if self.linker else {}) | self.nouns.embeddings
        weights |= self.fit.state_dict() if self.fit else {}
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
        for part in filter(None, [self.crdg, self.nouns, self.reader, self.fit]):
            part.save(folder)  # type: ignore[attr-defined]
        write_weights(folder / LINKER_WEIGHTS, self.linker.state_dict())
        write_config(folder, KIND, self.config)
