"""What writing with either of vlkit's own captioners has in common."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from vlkit.captioning.decoding.endings import Hypothesis
from vlkit.captioning.decoding.kinds import around_blanks, is_flat
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.model.head import Head
from vlkit.captioning.results import Caption
from vlkit.errors import DataError
from vlkit.runtime.hardware import varying_lengths
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.images import ImageSource
from vlkit.vision.regions import Regions
from vlkit.vision.towers.preprocessing import View


class RelationWriter(ABC):
    def __init__(
        self, model: Head, device: torch.device, dtype: torch.dtype, settings: SearchSettings
    ) -> None:
        self.device, self.dtype, self.settings = device, dtype, settings
        self.encoder, config = None, model.config
        if config.backbone is not None:
            self.encoder = ImageEncoder(config.backbone.fetch(), config.regions, device)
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
        return around_blanks(self._write_views, batch)

    def _write_views(self, views: list[View]) -> list[Caption]:
        return self._write(self.images.encode(views), self._seeds([v.pixels for v in views]))

    def write_regions(self, regions: Regions) -> list[Caption]:
        seeds = self._seeds([features for features, _ in regions.unpadded()])
        return self._write(regions.to(self.device), seeds)

    def _seeds(self, contents: Sequence[Tensor]) -> list[int] | None:
        """A picture's samples follow from the seed and the picture, wherever in a run it comes."""
        if not self.settings.sample:
            return None
        start = zlib.crc32(str(self.settings.seed).encode())
        return [zlib.crc32(content.cpu().numpy().tobytes(), start) for content in contents]

    @contextmanager
    def computing(self) -> Iterator[None]:
        is_narrow = self.dtype == torch.bfloat16
        with torch.no_grad(), varying_lengths(), torch.autocast("cpu", enabled=is_narrow):
            yield

    @abstractmethod
    def _write(self, regions: Regions, seeds: list[int] | None) -> list[Caption]: ...

    @abstractmethod
    def draft(self, photo: Regions, seen: Regions, settings: SearchSettings) -> list[Hypothesis]:
        """Captions of one photo as it is `seen`, kept true to the photo as it is."""

    @abstractmethod
    def text_of(self, ids: list[int]) -> str: ...

    def hear(self, drafts: list[Hypothesis]) -> Tensor | None:
        """A quick guess at the drafts' text embeddings, if the model can make one."""
        return None

    @abstractmethod
    def captions_of(self, regions: Regions, found: list[list[Hypothesis]]) -> list[Caption]:
        """Each image's hypotheses as sentences, with their status."""
