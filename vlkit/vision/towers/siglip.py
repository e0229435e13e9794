"""SigLIP's image tower, run straight from its weights, with token merging between its layers.

Merging needs the inside of each layer anyway. Reading the weights ourselves also spares the default
captioner the import of transformers, which takes longer than everything else that one photo needs.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor

from vlkit.errors import ModelError
from vlkit.runtime.attention import attend
from vlkit.runtime.packing import ACTIVATIONS, FrozenLinear
from vlkit.vision.towers.segments import is_scratch, segment
from vlkit.vision.towers.token_merging import boxes_of, merge, patch_moments

_PREFIX = "vision_model."
_LINEAR = re.compile(r"(.*(?:_proj|fc[12]))\.weight")


class _Config(BaseModel):
    """A `config.json` leaves out the values that are transformers' defaults, which these are."""

    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    patch_size: int = 16
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6


class _Pass(NamedTuple):
    embedding: Tensor
    tokens: Tensor
    moments: Tensor
    unmerged: Tensor  # each patch's state before the first merge
    scratch: Tensor  # for each of `tokens`


class Siglip:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        fields = json.loads((folder / "config.json").read_bytes()).get("vision_config", {})
        self.config, self.folder = _Config.model_validate(fields), folder
        if self.config.hidden_act not in ACTIVATIONS:
            raise ModelError(f"{folder}: the activation {self.config.hidden_act} is not supported")
        self.weights: dict[str, Tensor] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            with safe_open(path, "pt") as file:
                for name in (name for name in file.keys() if name.startswith(_PREFIX)):
                    weight = file.get_tensor(name).to(device, dtype)
                    self.weights[name.removeprefix(_PREFIX)] = weight
        self.linears: dict[str, FrozenLinear] = {}
        for name in [match[1] for name in self.weights if (match := _LINEAR.fullmatch(name))]:
            activation = self.config.hidden_act if name.endswith("fc1") else ""
            self.linears[name] = FrozenLinear(*self._pair(name), activation)
            del self.weights[f"{name}.weight"]
        self._weight("head.probe")  # a folder with no tower in it says so now

    def __call__(
        self, pixels: Tensor, count: int | None = None, unmerged: float = 0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The embedding, the tokens and their boxes: about `count` of them, or one a patch.

        Merging begins after the share of the layers in `unmerged`.
        """
        patches, grid = self._embed_patches(pixels)
        done = self._run(patches, patch_moments(*grid), count, unmerged)
        return done.embedding, done.tokens, boxes_of(done.moments, *grid)

    def segmented(
        self, pixels: Tensor, count: int, unmerged: float, segments: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The embedding, and the features, boxes and mask of that many segments at most.

        A segment's features are its patches' states from before merging, which know colour and
        texture, and then the last states of the tokens that they went into, which know meaning.
        """
        patches, grid = self._embed_patches(pixels)
        moments = patch_moments(*grid)
        # Merging adds moments up, so a column for each patch shows where that patch has gone.
        done = self._run(patches, torch.cat([moments, torch.eye(len(moments))], 1), count, unmerged)
        holds = done.moments[..., moments.shape[1] :]
        usable = ~is_scratch(done.unmerged) & ~(done.scratch[..., None] & (holds > 0)).any(dim=1)
        members = segment(done.unmerged, usable, *grid, segments)
        sizes = members.sum(dim=-1, keepdim=True)
        shares = members / sizes.clamp(min=1)
        early = F.layer_norm(done.unmerged.float(), done.unmerged.shape[-1:])
        features = torch.cat([shares @ early, shares @ holds.mT @ done.tokens.float()], dim=-1)
        boxes = boxes_of(members @ moments.to(members.device), *grid).nan_to_num()
        return done.embedding, features, boxes, sizes[..., 0] > 0

    def _embed_patches(self, pixels: Tensor) -> tuple[Tensor, tuple[int, int]]:
        side = self.config.patch_size
        patches = F.conv2d(pixels, *self._pair("embeddings.patch_embedding"), stride=side)
        tokens = patches.flatten(2).mT + self._weight("embeddings.position_embedding.weight")
        return tokens.contiguous(), (patches.shape[2], patches.shape[3])

    def _run(self, tokens: Tensor, moments: Tensor, count: int | None, unmerged: float) -> _Pass:
        layers, whole = self.config.num_hidden_layers, tokens
        moments = moments.to(tokens.device).expand(len(tokens), -1, -1)
        bias = None  # once tokens are merged, each counts once for every patch in it
        for index in range(layers):
            layer = f"encoder.layers.{index}"
            normed = self._norm(f"{layer}.layer_norm1", tokens)
            query, keys, values = (
                self._linear(f"{layer}.self_attn.{p}_proj", normed) for p in "qkv"
            )
            tokens += self._linear(
                f"{layer}.self_attn.out_proj", self._mix(query, keys, values, bias)
            )
            surplus = tokens.shape[1] - (count or tokens.shape[1])
            merges = min(-(-surplus // (layers - index)), tokens.shape[1] // 2)
            if merges > 0 and index >= int(unmerged * layers):
                keys = keys.unflatten(-1, (self.config.num_attention_heads, -1)).sum(dim=2)
                tokens, moments = merge(tokens, moments, keys, merges)
                bias = moments[:, None, None, :, 0].log()
            tokens += self._mlp(f"{layer}.mlp", self._norm(f"{layer}.layer_norm2", tokens))
        last = self._norm("post_layernorm", tokens)
        # Layers add to their input in place, so `whole` has gone as far as the first merge.
        return _Pass(self._pool(last, bias), last, moments, whole, is_scratch(tokens))

    def _pool(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        probe = self._weight("head.probe").expand(len(tokens), -1, -1)
        parts = (self._weight(f"head.attention.in_proj_{p}").chunk(3) for p in ("weight", "bias"))
        query, keys, values = map(F.linear, (probe, tokens, tokens), *parts, strict=True)
        pooled = self._linear("head.attention.out_proj", self._mix(query, keys, values, bias))
        return (pooled + self._mlp("head.mlp", self._norm("head.layernorm", pooled)))[:, 0]

    def _mix(self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        def by_head(tokens: Tensor) -> Tensor:
            return tokens.unflatten(-1, (self.config.num_attention_heads, -1)).transpose(1, 2)

        return (
            attend(by_head(query), by_head(keys), by_head(values), bias).transpose(1, 2).flatten(2)
        )

    def _mlp(self, name: str, tokens: Tensor) -> Tensor:
        return self._linear(f"{name}.fc2", self._linear(f"{name}.fc1", tokens))

    def _linear(self, name: str, tokens: Tensor) -> Tensor:
        output: Tensor = self._found(self.linears, name)(tokens)
        return output

    def _norm(self, name: str, tokens: Tensor) -> Tensor:
        return F.layer_norm(
            tokens, tokens.shape[-1:], *self._pair(name), self.config.layer_norm_eps
        )

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weight(f"{name}.weight"), self._weight(f"{name}.bias")

    def _weight(self, name: str) -> Tensor:
        return self._found(self.weights, name)

    def _found[Part](self, parts: dict[str, Part], name: str) -> Part:
        if name not in parts:
            raise ModelError(f"the model in {self.folder} lacks weights, such as {name}")
        return parts[name]
