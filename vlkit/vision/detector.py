"""Regions from an object detector: its boxes, filled with the backbone's features."""

from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor
lazy from transformers import AutoImageProcessor, AutoModelForObjectDetection

from vlkit.loading.hub import fetch, load_weights, loading_quietly, revision_of
from vlkit.vision.regions import grid_boxes, within

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_MIN_SCORE = 0.3
_MAX_ASPECT = 4


class Detector:
    def __init__(self, name: str | None, device: torch.device) -> None:
        self.name, self.device = name or DEFAULT_DETECTOR, device
        self.folder = fetch(self.name)

    @property
    def revision(self) -> str:
        return revision_of(self.folder)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        with loading_quietly(self.name):
            processor = AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False)
            if processor.size.get("shortest_edge"):  # DETR's own 800 pixels take six times as long
                processor.size = type(processor.size)(shortest_edge=384, longest_edge=640)
            return processor, load_weights(AutoModelForObjectDetection, self.folder).to(self.device)

    def __call__(self, image: Image.Image, count: int) -> Tensor:
        """The `count` surest boxes, in fractions of the image. There may be none."""
        processor, model = self._parts
        # Resizing would leave a thin panorama no rows at all; fractions survive a squash.
        limit = _MAX_ASPECT * min(image.size)
        image = image.resize((min(image.width, limit), min(image.height, limit)))
        inputs = processor(image, input_data_format="channels_first", return_tensors="pt")
        output = model(**inputs.to(self.device))
        (found,) = processor.post_process_object_detection(output, threshold=_MIN_SCORE)
        boxes: Tensor = found["boxes"][found["scores"].argsort(descending=True)[:count]]
        return boxes.clamp(0, 1)


def pool_boxes(patches: Tensor, seen: Tensor, boxes: Tensor) -> Tensor:
    """Average the (size, rows, columns) patches, which cover the box `seen`, under each box."""
    cells = within(seen, grid_boxes(*patches.shape[1:]).to(boxes.device))
    corner = torch.maximum(boxes[:, None, :2], cells[:, :2])
    opposite = torch.minimum(boxes[:, None, 2:], cells[:, 2:])
    weights = (opposite - corner).clamp(min=0).prod(dim=-1)
    # A box with no area, or one outside the backbone's crop, takes its nearest patch.
    nearest = torch.cdist(boxes[:, :2] + boxes[:, 2:], cells[:, :2] + cells[:, 2:]).argmin(dim=1)
    weights[torch.arange(len(boxes)), nearest] += 1e-9
    return weights / weights.sum(dim=1, keepdim=True) @ patches.flatten(1).T.float()
