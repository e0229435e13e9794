"""A pretrained image-text model on disk, from which the image and text layers each take a tower."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vlkit.errors import ModelError
from vlkit.loading.hub import (
    NO_KERNELS,
    fetch,
    loading,
    loading_quietly,
    pin,
    refuse_kernels,
    require_safetensors,
    revision_of,
    split_revision,
)
from vlkit.settings import Settings

DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"


class BackboneName(Settings):
    """A Hub id or folder, in the layout of transformers or of open_clip."""

    name: str = DEFAULT_BACKBONE
    revision: str | None = None

    def fetch(self) -> Backbone:
        return Backbone(split_revision(self.name)[0], fetch(self.name, self.revision))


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
        require_safetensors(self.folder)
        try:
            import open_clip
        except ImportError as error:
            raise ModelError(f"'{self.name}' needs vlkit's `open-clip` extra") from error
        with loading_quietly(self.name):
            model = open_clip.create_model(f"local-dir:{self.folder}", **self._without_kernels())
        return model.eval().requires_grad_(False)

    def _without_kernels(self) -> dict[str, Any]:
        """Options for open_clip, which builds some text towers from a config of transformers."""
        config = json.loads((self.folder / "open_clip_config.json").read_bytes())
        text = config["model_cfg"].get("text_cfg", {})
        if not text.get("hf_model_name"):
            return {}
        refuse_kernels(text["hf_model_name"])
        own = (text.get("hf_model_config") or {}).items()
        fields = {name: value for name, value in own if "_implementation" not in name}
        fields |= {f"_{name}": value for name, value in NO_KERNELS.items()}
        return {"text_cfg": text | {"hf_model_config": fields, "hf_model_pretrained": False}}
