"""What one pass over a batch of images yields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vlkit.settings import Settings


class RegionSettings(Settings):
    """Where regions come from.

    `backbone`: merged tokens for SigLIP, and grid cells for other models.
    `detector`: the boxes that `detector` finds, each with the backbone's features inside it.
    `imported`: bottom-up feature files, with no backbone at all.
    `none`: only the embedding, from the exact pass.
    """

    source: Literal["backbone", "detector", "imported", "none"] = "backbone"
    count: int = Field(40, ge=1, le=1024)  # at most, where regions are detected
    # The share of SigLIP's layers that run before merging begins: slower, and truer to the image.
    unmerged: float | None = Field(None, gt=0, lt=1)
    # Regions are this many groups of neighbouring patches at most, in place of the merged tokens.
    segments: int | None = Field(None, ge=1, le=1024)
    detector: str | None = None  # a transformers object detector; DETR by default


@dataclass(frozen=True)
class Regions:
    """Boxes are (left, top, right, bottom) in fractions of the upright image."""

    embedding: Tensor  # (images, embedding size), of unit length
    features: Tensor  # (images, regions, feature size)
    boxes: Tensor  # (images, regions, 4)
    mask: Tensor  # (images, regions): True for a region, False for padding

    @classmethod
    def dense(cls, embedding: Tensor, features: Tensor, boxes: Tensor) -> Self:
        """Regions with no padding."""
        return cls(embedding, features, boxes, boxes.new_ones(boxes.shape[:2], dtype=torch.bool))

    @classmethod
    def padded(cls, embedding: Tensor, features: Sequence[Tensor], boxes: Sequence[Tensor]) -> Self:
        """Regions from images that each have their own number of them."""
        masks = [box.new_ones(len(box), dtype=torch.bool) for box in boxes]
        parts = (pad_sequence(list(part), batch_first=True) for part in (features, boxes, masks))
        return cls(embedding, *parts)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        features, boxes = zip(
            *(pair for batch in batches for pair in batch.unpadded()), strict=True
        )
        return cls.padded(torch.cat([batch.embedding for batch in batches]), features, boxes)

    def unpadded(self) -> list[tuple[Tensor, Tensor]]:
        """Each image's own features and boxes."""
        rows = zip(self.features, self.boxes, self.mask, strict=True)
        return [(features[mask], boxes[mask]) for features, boxes, mask in rows]

    def __len__(self) -> int:
        return len(self.embedding)

    def __getitem__(self, images: slice | Tensor | list[int]) -> Self:
        return type(self)(*(tensor[images] for tensor in vars(self).values()))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in vars(self).values()))


def grid_boxes(rows: int, columns: int) -> Tensor:
    """The boxes of a grid's cells, row by row: (rows × columns, 4)."""
    corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    return torch.cat([corners, corners + 1], dim=1) / torch.tensor([columns, rows] * 2)


def grid_cells(patches: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Pool (images, size, rows, columns) patches into at most `count` cells, with their boxes."""
    rows, columns = (min(side, int(count**0.5)) for side in patches.shape[2:])
    cells = _pooled(_pooled(patches.float(), 2, rows), 3, columns)
    boxes = grid_boxes(rows, columns).to(patches.device).expand(len(patches), -1, -1)
    return cells.flatten(2).transpose(1, 2), boxes


def _pooled(patches: Tensor, dim: int, count: int) -> Tensor:
    """Adaptive average pooling, which Apple's GPUs only offer where `count` divides the side."""
    side = patches.shape[dim]
    edges = ((n * side // count, math.ceil((n + 1) * side / count)) for n in range(count))
    return torch.stack([patches.narrow(dim, a, b - a).mean(dim) for a, b in edges], dim)


def within(frame: Tensor, boxes: Tensor) -> Tensor:
    """Turn boxes in fractions of the box `frame` into fractions of the image."""
    origin, extent = frame[..., :2], frame[..., 2:] - frame[..., :2]
    return (origin.tile(2) + boxes * extent.tile(2)).clamp(0, 1)
