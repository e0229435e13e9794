"""The image tower of each family of backbones, behind one interface. No text tower is loaded."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor
lazy from transformers import (
    CLIPConfig,
    CLIPImageProcessorPil,
    CLIPVisionModelWithProjection,
    Siglip2ImageProcessorPil,
    Siglip2VisionModel,
)

from vlkit.loading.backbone import Backbone
from vlkit.loading.hub import load_weights, loading, loading_quietly
from vlkit.vision.regions import Regions, RegionSettings, grid_cells
from vlkit.vision.towers.preprocessing import Preprocessing, View
from vlkit.vision.towers.siglip import Siglip


class ImageTower(ABC):
    model: Any
    preprocessing: Preprocessing
    loading = staticmethod(loading_quietly)

    @abstractmethod
    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None: ...

    def view(self, image: Image.Image) -> View:
        return self.preprocessing.view(image)

    @abstractmethod
    def exact(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings (images, size) and patch features (images, size, rows, columns)."""

    def with_regions(self, pixels: Tensor, wanted: RegionSettings) -> Regions:
        """About `wanted.count` regions, with boxes in fractions of the pixels."""
        embedding, patches = self.exact(pixels)
        return Regions.dense(embedding, *grid_cells(patches, wanted.segments or wanted.count))

    def _as_grid(self, tokens: Tensor, pixels: Tensor) -> Tensor:
        return tokens.mT.unflatten(2, (pixels.shape[2] // self.model.config.patch_size, -1))


class SiglipTower(ImageTower):
    loading = staticmethod(loading)  # which leaves transformers unimported

    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        self.model = Siglip(backbone.folder, device, dtype)
        self.preprocessing = Preprocessing.of_siglip(backbone.folder)

    def exact(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        embedding, tokens, _ = self.model(pixels)
        return embedding, self._as_grid(tokens, pixels)

    def with_regions(self, pixels: Tensor, wanted: RegionSettings) -> Regions:
        merging = wanted.count, wanted.unmerged or 0
        if wanted.segments:
            return Regions(*self.model.segmented(pixels, *merging, wanted.segments))
        return Regions.dense(*self.model(pixels, *merging))


class NaflexTower(ImageTower):
    """SigLIP 2's variable-shape models, which size each image to a budget of patches."""

    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        self.model = load_weights(Siglip2VisionModel, backbone.folder, dtype=dtype).to(device)
        self.processor: Any = Siglip2ImageProcessorPil.from_pretrained(backbone.folder)
        side = self.processor.patch_size * int(self.processor.max_num_patches**0.5)
        colours = tuple(self.processor.image_mean), tuple(self.processor.image_std)
        resample = Image.Resampling(int(self.processor.resample))
        self.preprocessing = Preprocessing(side, side, *colours, resample, "squash")

    def view(self, image: Image.Image) -> View:
        from transformers.models.siglip2.image_processing_pil_siglip2 import (
            get_image_size_for_max_num_patches as fitted_size,
        )

        budget = self.processor.patch_size, self.processor.max_num_patches
        height, width = fitted_size(image.height, image.width, *budget)
        return replace(self.preprocessing, height=height, width=width).view(image)

    def exact(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        side = self.model.config.patch_size
        patches = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
        shapes = torch.tensor(patches.shape[1:3]).expand(len(pixels), -1)
        patches = patches.flatten(3).flatten(1, 2)
        present = patches.new_ones(patches.shape[:2], dtype=torch.long)
        output = self.model(patches, pixel_attention_mask=present, spatial_shapes=shapes)
        return output.pooler_output, self._as_grid(output.last_hidden_state, pixels)


class ClipTower(ImageTower):
    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        both: Any = CLIPConfig.from_pretrained(backbone.folder)
        both.vision_config.projection_dim = both.projection_dim  # the tower's own may be stale
        self.model = load_weights(
            CLIPVisionModelWithProjection, backbone.folder, config=both.vision_config, dtype=dtype
        ).to(device)
        processor = CLIPImageProcessorPil.from_pretrained(backbone.folder)
        self.preprocessing = Preprocessing.of_transformers(processor)

    def exact(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixels)
        return output.image_embeds, self._as_grid(output.last_hidden_state[:, 1:], pixels)


class OpenClipTower(ImageTower):
    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        # open_clip builds both towers at once, so the text tower is dropped straight away.
        self.model = backbone.open_clip_model().visual.to(device, dtype)
        self.preprocessing = Preprocessing.of_open_clip(self.model.preprocess_cfg)

    def exact(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model.forward_intermediates(pixels, indices=1, normalize_intermediates=True)
        return output["image_features"], output["image_intermediates"][-1]


TOWERS: dict[str, type[ImageTower]] = {
    "siglip": SiglipTower,
    "siglip2": NaflexTower,
    "clip": ClipTower,
    "open_clip": OpenClipTower,
}
