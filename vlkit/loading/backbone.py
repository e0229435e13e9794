"""A pretrained image-text model on disk, from which the image and text layers each take a tower."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vlkit.errors import ModelError
from vlkit.loading.hub import fetch, loading, pin, revision_of
from vlkit.settings import Settings

DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"


class BackboneName(Settings):
    """A Hub id or folder, in the layout of transformers or of open_clip."""

    name: str = DEFAULT_BACKBONE
    revision: str | None = None

    def fetch(self) -> "Backbone":
        return Backbone(self.name, fetch(self.name, self.revision))


@dataclass(frozen=True)
class Backbone:
    name: str
    folder: Path

    @cached_property
    def family(self) -> str:
        """`siglip`, `siglip2` (the NaFlex models), `clip` or `open_clip`."""
        config, family = self.folder / "config.json", None
        if config.exists():
            with loading(self.name):
                family = json.loads(config.read_bytes()).get("model_type")
        if family in ("siglip", "siglip2", "clip"):
            return str(family)
        if (self.folder / "open_clip_config.json").exists():
            return "open_clip"
        raise ModelError(
            f"'{self.name}' is not a CLIP or SigLIP model of transformers or open_clip"
        )

    @cached_property
    def revision(self) -> str:
        return revision_of(self.folder)

    def pinned(self) -> BackboneName:
        """A name for exactly these weights, for a trained head to remember."""
        name, revision = pin(self.name, self.folder)
        return BackboneName(name=name, revision=revision)

    def open_clip_model(self) -> Any:
        if not any(self.folder.glob("*.safetensors")):
            raise ModelError(f"'{self.name}' has no safetensors weights")
        try:
            import open_clip
        except ImportError as error:
            raise ModelError(f"'{self.name}' needs vlkit's `open-clip` extra") from error
        return open_clip.create_model(f"local-dir:{self.folder}").eval().requires_grad_(False)
