"""A backbone's own resizing and normalisation, which also tells what part of the image it saw."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlkit.errors import ModelError


class View(NamedTuple):
    """An image as a backbone takes it."""

    image: Image.Image
    pixels: Tensor  # (3, height, width), uint8
    box: tuple[float, float, float, float]  # what the pixels cover, in fractions of the image


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: Image.Resampling
    fit: Literal["squash", "shortest", "longest"]  # stretch, crop the centre, or pad
    zoom: float = 1.0  # above 1 where the crop is smaller than the resized image

    @classmethod
    def of_transformers(cls, processor: Any) -> Self:
        colours = tuple(processor.image_mean), tuple(processor.image_std)
        resample = Image.Resampling(int(processor.resample))
        size = processor.size
        if short_side := size.get("shortest_edge"):
            height, width = processor.crop_size["height"], processor.crop_size["width"]
            return cls(height, width, *colours, resample, "shortest", short_side / height)
        return cls(size["height"], size["width"], *colours, resample, "squash")

    @classmethod
    def of_siglip(cls, folder: Path) -> Self:
        """From either file that transformers keeps it in, over SigLIP's defaults."""
        fields = {"size": {"height": 224, "width": 224}, "resample": Image.Resampling.BICUBIC}
        fields |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        saved = {
            path.name: json.loads(path.read_bytes()) for path in folder.glob("*processor_*.json")
        }
        nested = saved.get("processor_config.json", {}).get("image_processor")
        if not (own := nested or saved.get("preprocessor_config.json")):
            raise ModelError(f"{folder} has no preprocessor_config.json")
        return cls.of_transformers(SimpleNamespace(**fields | own))

    @classmethod
    def of_open_clip(cls, config: dict[str, Any]) -> Self:
        size = config["size"]
        height, width = (size, size) if isinstance(size, int) else size
        bilinear = config["interpolation"] == "bilinear"
        resample = Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC
        colours = tuple(config["mean"]), tuple(config["std"])
        return cls(height, width, *colours, resample, config["resize_mode"])

    def view(self, image: Image.Image) -> View:
        across = down = 1.0
        if self.fit != "squash":
            choose = max if self.fit == "shortest" else min
            scale = self.zoom * choose(self.width / image.width, self.height / image.height)
            across, down = self.width / scale / image.width, self.height / scale / image.height
        box = (0.5 - across / 2, 0.5 - down / 2, 0.5 + across / 2, 0.5 + down / 2)
        if self.fit == "longest":
            size = max(1, round(self.width / across)), max(1, round(self.height / down))
            left, top = (self.width - size[0]) // 2, (self.height - size[1]) // 2
            canvas = Image.new("RGB", (self.width, self.height))
            canvas.paste(image.resize(size, self.resample), (left, top))
        else:  # resizing only the crop keeps a panorama cheap
            left_x, top_y, right_x, bottom_y = np.clip(box, 0, 1) * (image.size * 2)
            crop = (left_x, top_y, right_x, bottom_y)
            canvas = image.resize((self.width, self.height), self.resample, crop)
        return View(image, torch.from_numpy(np.array(canvas)).permute(2, 0, 1), box)

    def normalise(self, pixels: Tensor) -> Tensor:
        mean, std = torch.tensor([self.mean, self.std], device=pixels.device)[..., None, None]
        return (pixels / 255 - mean) / std
