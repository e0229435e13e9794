"""A transformers Llama, for use on a CPU: over a token tree, and alike for every batch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from vlkit.language.layer import LlamaLayer, Rotation
from vlkit.language.token_tree import TokenTree
from vlkit.language.tree_attention import TreeAttention
from vlkit.runtime.packing import FrozenLinear


class FrozenLlama:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        """Takes the layers out of `model`, one at a time, so that none is held twice."""
        self.model, self.dtype, config = model, dtype, model.config
        self.sharing = config.num_attention_heads // config.num_key_value_heads

        def linear(_: str, weight: Tensor, bias: Tensor | None, activation: str) -> FrozenLinear:
            return FrozenLinear(weight.to(dtype), bias, activation)

        taken = (model.layers.pop(0).state_dict() for _ in range(len(model.layers)))
        self.layers = [LlamaLayer(weights, config, linear) for weights in taken]

    def __call__(self, tree: TokenTree, span: slice, cache: Any) -> tuple[Tensor, Tensor]:
        """The middle and the last states of the tokens in the span."""
        states = self.model.embed_tokens(torch.tensor(tree.ids[span]))
        cos, sin = self.model.rotary_emb(states, torch.tensor([tree.positions[span]]))
        rotation, middle = Rotation.of(cos[0], sin[0], self.dtype), states
        plan = TreeAttention(tree, span, self.sharing, self.dtype)

        def attention(number: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache.update(keys[None].transpose(1, 2), values[None].transpose(1, 2), number)
            queries = queries.reshape(*keys.shape[:2], -1).transpose(0, 1).contiguous()
            stores = (store[0] for store in cache.layers[number].stores)
            return plan(queries, *stores).transpose(0, 1)

        for number, layer in enumerate(self.layers):
            states = layer(states, rotation, partial(attention, number))
            if number == (len(self.layers) - 1) // 2:
                middle = states
        return middle, self.model.norm(states)
