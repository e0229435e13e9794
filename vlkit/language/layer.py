"""One layer of Llama and its like, in few operations. The caller does the attention."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# From queries, keys and values to what the queries gather. All are (tokens, heads, size).
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
# Makes a projection from its name, weight, bias and the activation after it.
MakeLinear = Callable[[str, Tensor, Tensor | None, str], nn.Module]


def is_llama(model_type: str | None, activation: str | None) -> bool:
    return model_type in ("llama", "vllama3", "mistral", "qwen2") and activation == "silu"


class Rotation(NamedTuple):
    """Rotary position embedding, with the sines signed so that it is a roll and two products."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def of(cls, cos: Tensor, sin: Tensor, dtype: torch.dtype) -> Self:
        """From (tokens, head size), as transformers has them."""
        first, second = sin.chunk(2, dim=-1)
        return cls(cos[:, None].to(dtype), torch.cat([-first, second], dim=-1)[:, None].to(dtype))

    def __call__(self, heads: Tensor) -> Tensor:
        return heads.roll(heads.shape[-1] // 2, -1).mul_(self.sin).addcmul_(heads, self.cos)


class LlamaLayer(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], config: Any, linear: MakeLinear) -> None:
        """`weights` and `config` go by transformers' names. The norms' gains are folded in."""
        super().__init__()

        def joined(name: str, *parts: str, norm: str = "", activation: str = "") -> nn.Module:
            weight = torch.cat([weights[f"{part}_proj.weight"] for part in parts])
            biases = [weights[key] for part in parts if (key := f"{part}_proj.bias") in weights]
            weight = weight.mul_(weights[f"{norm}_layernorm.weight"]) if norm else weight
            return linear(name, weight, torch.cat(biases) if biases else None, activation)

        self.key_heads, self.epsilon = config.num_key_value_heads, config.rms_norm_eps
        self.size = len(weights["self_attn.k_proj.weight"]) // self.key_heads
        self.heads = joined("heads", "self_attn.q", "self_attn.k", "self_attn.v", norm="input")
        self.output, self.down = joined("output", "self_attn.o"), joined("down", "mlp.down")
        self.gate = joined("gate", "mlp.gate", norm="post_attention", activation="silu")
        self.up = joined("up", "mlp.up", norm="post_attention")

    def forward(self, states: Tensor, rotate: Rotation, attention: Attention) -> Tensor:
        """`states` are (tokens, size), in float32."""
        dtype, shared = rotate.cos.dtype, self.key_heads
        heads = self.heads(self._normed(states).to(dtype)).view(len(states), -1, self.size)
        turning, values = heads.split([heads.shape[1] - shared, shared], dim=1)
        queries, keys = rotate(turning).split([turning.shape[1] - shared, shared], dim=1)
        states = states + self.output(attention(queries, keys, values).flatten(1))
        normed = self._normed(states).to(dtype)
        return states + self.down(self.gate(normed) * self.up(normed))

    def _normed(self, states: Tensor) -> Tensor:
        return F.rms_norm(states, states.shape[-1:], eps=self.epsilon)
