"""A Llama's files, read without transformers, whose import takes longer than a photo does."""

import json
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor

from vlkit.errors import ModelError
from vlkit.language.layer import is_llama

_EMBEDDING = "embed_tokens.weight"


class LlamaConfig(BaseModel):
    hidden_size: int
    num_hidden_layers: int
    num_key_value_heads: int
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10_000
    bos_token_id: int | None = None


class PretrainedLlama:
    """A causal model of Llama's architecture, alone or inside a vision-language model."""

    def __init__(self, folder: Path) -> None:
        whole = json.loads((folder / "config.json").read_bytes())
        fields: dict[str, Any] = whole.get("text_config", whole)
        rope = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
        is_plain = rope.get("rope_type", rope.get("type", "default")) == "default"
        if not (is_llama(fields.get("model_type"), fields.get("hidden_act", "silu")) and is_plain):
            raise ModelError(
                f"{folder} is not a Llama, Mistral or Qwen2 with plain rotary positions"
            )
        self.folder, self.config = folder, LlamaConfig.model_validate(fields | rope)
        files = [safe_open(path, "pt") for path in sorted(folder.glob("model*.safetensors"))]
        self._files = {name: file for file in files for name in file.keys()}
        embedding = next((name for name in self._files if name.endswith(_EMBEDDING)), _EMBEDDING)
        self._prefix = embedding.removesuffix(_EMBEDDING)

    def layer(self, number: int, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
        prefix = f"{self._prefix}layers.{number}."
        names = (name for name in self._files if name.startswith(prefix))
        return {name.removeprefix(prefix): self._read(name).to(device, dtype) for name in names}

    def inputs(self, ids: list[int]) -> Tensor:
        """Those tokens' embeddings."""
        return self._read(self._prefix + _EMBEDDING)[ids].float()

    def outputs(self, ids: list[int]) -> Tensor:
        """Those tokens' rows of the output layer, with the last norm's gain folded in."""
        tied = self._prefix + _EMBEDDING
        name = next((name for name in self._files if name.endswith("lm_head.weight")), tied)
        return self._read(name)[ids].float() * self._read(f"{self._prefix}norm.weight").float()

    def _read(self, name: str) -> Tensor:
        if name not in self._files:
            raise ModelError(f"the model in {self.folder} lacks weights, such as {name}")
        return self._files[name].get_tensor(name)
