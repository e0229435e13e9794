"""Llama and its like, for use on a CPU: in few operations, and alike for every batch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.language.token_tree import TokenTree
from vlkit.language.tree_attention import TreeAttention
from vlkit.runtime.packing import FrozenLinear


def is_llama(config: Any) -> bool:
    return config.model_type in ("llama", "mistral", "qwen2") and config.hidden_act == "silu"


class FrozenLlama:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        """Takes the layers out of `model`, one at a time, so that none is held twice."""
        self.model, self.dtype = model, dtype
        self.layers = [_Layer(model.layers.pop(0), dtype) for _ in range(len(model.layers))]

    def __call__(self, tree: TokenTree, span: slice, cache: Any) -> tuple[Tensor, Tensor]:
        """The middle and the last states of the tokens in the span."""
        states = self.model.embed_tokens(torch.tensor(tree.ids[span]))
        angles = self.model.rotary_emb(states, torch.tensor([tree.positions[span]]))
        cos, sin = (own[0, :, None].to(self.dtype) for own in angles)
        sin[..., : sin.shape[-1] // 2] *= -1  # so that a rotation is a roll and two products
        attention, middle = TreeAttention(tree, span, self.layers[0].sharing, self.dtype), states
        for number, layer in enumerate(self.layers):
            states = layer(states, cos, sin, attention, cache)
            if number == (len(self.layers) - 1) // 2:
                middle = states.clone()
        return middle, self.model.norm(states)


class _Layer:
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        def joined(*parts: Any, norm: Any = None, activation: str = "") -> FrozenLinear:
            weight = torch.cat([part.weight for part in parts])
            bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])
            weight = weight if norm is None else weight.mul_(norm.weight)
            return FrozenLinear(weight.to(dtype), bias, activation)

        own, mlp, norm = layer.self_attn, layer.mlp, layer.post_attention_layernorm
        self.number, self.size, self.sharing = own.layer_idx, own.head_dim, own.num_key_value_groups
        self.key_heads, self.epsilon = own.config.num_key_value_heads, norm.variance_epsilon
        self.heads = joined(own.q_proj, own.k_proj, own.v_proj, norm=layer.input_layernorm)
        self.output, self.down = joined(own.o_proj), joined(mlp.down_proj)
        self.gate = joined(mlp.gate_proj, norm=norm, activation="silu")
        self.up = joined(mlp.up_proj, norm=norm)

    def __call__(
        self, states: Tensor, cos: Tensor, sin: Tensor, attention: TreeAttention, cache: Any
    ) -> Tensor:
        count, shared = len(states), self.key_heads  # the heads are queries, keys, then values
        heads = self.heads(self._normed(states)).view(count, -1, self.size)
        rotated = heads[:, :-shared].roll(self.size // 2, -1).mul_(sin)
        rotated.addcmul_(heads[:, :-shared], cos)
        cache.update(*(t[None, :, -shared:].transpose(1, 2) for t in (rotated, heads)), self.number)

        queries = rotated[:, :-shared].view(count, shared, -1).transpose(0, 1).contiguous()
        mixed = attention(queries, *(store[0] for store in cache.layers[self.number].stores))
        states += self.output(mixed.transpose(0, 1).flatten(1))
        normed = self._normed(states).to(cos.dtype)
        return states.add_(self.down(self.gate(normed).mul_(self.up(normed))))

    def _normed(self, states: Tensor) -> Tensor:
        return F.rms_norm(states, states.shape[-1:], eps=self.epsilon)
