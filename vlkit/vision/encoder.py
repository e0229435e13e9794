"""The frozen backbone's image side: from files to embeddings and regions, a batch at a time."""

import threading
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
import torch.nn.functional as F

from vlkit.loading.backbone import Backbone
from vlkit.runtime.hardware import fastest_dtype, varying_lengths
from vlkit.vision.detector import Detector, pool_boxes
from vlkit.vision.images import ImageSource, open_image
from vlkit.vision.regions import Regions, RegionSettings, within
from vlkit.vision.towers.families import TOWERS, ImageTower
from vlkit.vision.towers.preprocessing import View

# A tower never changes, so encoders that would load the same one share it, such as the two heads'.
_loaded = WeakValueDictionary[tuple[Path, str, torch.device, torch.dtype], ImageTower]()


class ImageEncoder:
    def __init__(
        self,
        backbone: Backbone,
        settings: RegionSettings,
        device: torch.device,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.backbone, self.settings, self.device = backbone, settings, device
        self.dtype = dtype or fastest_dtype(device)
        self.detector = (
            Detector(settings.detector, device) if settings.source == "detector" else None
        )
        # On a CPU a larger batch gets fresh pages for every tensor; a GPU needs one to be busy.
        self.batch_size = 8 if device.type == "cpu" else 128
        self._tower: ImageTower | None = None
        self._lock = threading.Lock()

    @property
    def tower(self) -> ImageTower:
        """Loaded on first use, so a job whose features are all stored never loads it."""
        with self._lock:
            if self._tower is None:
                key = self.backbone.folder, self.backbone.revision, self.device, self.dtype
                self._tower = _loaded[key] = _loaded.get(key) or self._load_tower()
            return self._tower

    def _load_tower(self) -> ImageTower:
        tower = TOWERS[self.backbone.family]
        with tower.loading(self.backbone.name):
            return tower(self.backbone, self.device, self.dtype)

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that the features depend on, apart from the image."""
        backbone = {"backbone": self.backbone.name, "revision": self.backbone.revision}
        detector = {"detector_revision": self.detector.revision} if self.detector else {}
        return backbone | detector | self.settings.model_dump(exclude_none=True)

    def view(self, source: ImageSource) -> View:
        """Decode and resize an image. This is the part that can run on other threads."""
        size = self.tower.preprocessing
        # Twice the model's input leaves its own resampling filter something to do.
        return self.tower.view(open_image(source, min_side=2 * max(size.height, size.width)))

    def encode(self, views: Sequence[View]) -> Regions:
        runs = (list(run) for _, run in groupby(views, key=lambda view: view.pixels.shape))
        size = self.batch_size
        batches = (run[start : start + size] for run in runs for start in range(0, len(run), size))
        with torch.no_grad(), varying_lengths():
            return Regions.join([self._encode_alike(batch) for batch in batches])

    def _encode_alike(self, views: list[View]) -> Regions:
        tower, count = self.tower, self.settings.count
        pixels = torch.stack([view.pixels for view in views]).to(self.device)
        pixels = tower.preprocessing.normalise(pixels).to(self.dtype)
        seen = torch.tensor([view.box for view in views], device=self.device)
        if self.settings.source == "backbone":
            own = tower.with_regions(pixels, self.settings)
            boxes = within(seen[:, None], own.boxes)
            return Regions(_unit(own.embedding), own.features.float(), boxes, own.mask)
        embedding, patches = tower.exact(pixels)
        detect = self.detector or (lambda image, count: seen[:0])
        found = [detect(view.image, count) for view in views]
        return Regions.padded(
            _unit(embedding), list(map(pool_boxes, patches, seen, found, strict=True)), found
        )


def _unit(embedding: torch.Tensor) -> torch.Tensor:
    return F.normalize(embedding.float(), dim=-1)
