"""The frozen backbone's text side, with a cache so that each text is embedded once."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from cachetools import LRUCache
from torch import Tensor, nn
lazy import transformers
lazy from open_clip import get_tokenizer

from vlkit.loading.backbone import Backbone
from vlkit.loading.hub import load_tokenizer, load_weights, loading_quietly
from vlkit.runtime.attention import attention_for
from vlkit.runtime.hardware import has_fast_bfloat16, repeatable_dtype
from vlkit.runtime.packing import ACTIVATIONS, FrozenLinear, pack_linears

_CACHED_TEXTS = 20_000


class TextEncoder:
    def __init__(
        self, backbone: Backbone, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.backbone, self.device, self.dtype = backbone, device, dtype
        self.batch_size = 16 if device.type == "cpu" else 256
        self._cache: LRUCache[str, Tensor] = LRUCache(_CACHED_TEXTS)
        self._lock = threading.Lock()

    @classmethod
    def repeatable(cls, backbone: Backbone, device: torch.device) -> Self:
        """The fastest one that gives a text the same embedding whatever else it is given.

        Each text runs alone where a batch could change the rounding, as CLIP's padding would.
        """
        if device.type != "cpu" or not has_fast_bfloat16(device):
            return cls(backbone, device)
        encoder = cls(backbone, device, torch.bfloat16)
        if repeatable_dtype(device) != torch.bfloat16 or backbone.family == "clip":
            encoder.batch_size = 1
        return encoder

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Unit-length embeddings on the CPU: (texts, size). Letter case makes no difference."""
        # SigLIP was trained on lower case, and CLIP's tokenizer lowers it anyway.
        texts = [" ".join(text.lower().split()) for text in texts]
        with self._lock, torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            known = {text: self._cache[text] for text in texts if text in self._cache}
            new = [text for text in dict.fromkeys(texts) if text not in known]
            for start in range(0, len(new), self.batch_size):
                batch = new[start : start + self.batch_size]
                embeddings = F.normalize(self._tower(batch).float(), dim=-1).cpu()
                known.update(zip(batch, embeddings, strict=True))
            self._cache.update(known)
        return torch.stack([known[text] for text in texts])

    @cached_property
    def _tower(self) -> Callable[[list[str]], Tensor]:
        with loading_quietly(self.backbone.name):
            if self.backbone.family == "open_clip":
                return self._load_open_clip()
            return self._load_transformers()

    def _load_open_clip(self) -> Callable[[list[str]], Tensor]:
        model = self.backbone.open_clip_model()
        del model.visual
        model.to(self.device)

        tokenizer = get_tokenizer(f"local-dir:{self.backbone.folder}")
        return lambda texts: model.encode_text(tokenizer(texts).to(self.device))

    def _load_transformers(self) -> Callable[[list[str]], Tensor]:
        folder, is_clip = self.backbone.folder, self.backbone.family == "clip"
        both: Any = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if is_clip:
            both.text_config.projection_dim = both.projection_dim  # the tower's own may be stale
        name = {"clip": "CLIPTextModelWithProjection", "siglip": "SiglipTextModel"}
        model_class = getattr(transformers, name.get(self.backbone.family, "Siglip2TextModel"))
        how = {"dtype": self.dtype, "attn_implementation": attention_for(self.device, self.dtype)}
        model = load_weights(model_class, folder, config=both.text_config, **how)
        model.to(self.device)
        if not is_clip:
            _trim_siglip(model.encoder.layers, both.text_config.hidden_act)
        pack_linears(model)
        tokenizer = load_tokenizer(folder)

        def embed(texts: list[str]) -> Tensor:
            ids = tokenizer(
                texts,
                # SigLIP reads its last position, and was trained with the padding in view.
                padding="longest" if is_clip else "max_length",
                max_length=both.text_config.max_position_embeddings,
                truncation=True,
                split_special_tokens=True,
                return_tensors="pt",
            ).input_ids
            output = model(ids.to(self.device))
            embeddings: Tensor = output.text_embeds if is_clip else output.pooler_output
            return embeddings

        return embed


def _trim_siglip(layers: Sequence[Any], activation: str) -> None:
    for mlp in (layer.mlp for layer in layers if activation in ACTIVATIONS):
        mlp.fc1 = FrozenLinear(mlp.fc1.weight, mlp.fc1.bias, activation)
        mlp.activation_fn = nn.Identity()
    # Only the last position is read, so the last layer need not finish the others.
    layers[-1].mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])
