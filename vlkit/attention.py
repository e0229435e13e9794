"""Scaled dot-product attention, by the quickest route for the device and number format."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_ROWS_AT_ONCE = 96


def attention_for(device: torch.device, dtype: torch.dtype) -> str | None:
    """transformers' name for the route, or None for its default, the fused kernel."""
    # On sequences as short as ours, that takes two to four times as long as plain products here.
    return "eager" if (device.type, dtype) == ("cpu", torch.bfloat16) else None


def attend(query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """All are (rows, heads, length, size). `bias` is added to the logits; -inf hides a key."""
    bias = None if bias is None else bias.to(query.dtype)
    if not attention_for(query.device, query.dtype):
        return F.scaled_dot_product_attention(query, keys, values, attn_mask=bias)
    logits = (query * query.shape[-1] ** -0.5) @ keys.mT
    return (logits if bias is None else logits.add_(bias)).softmax(dim=-1) @ values


def attend_backwards(model: Any) -> None:
    """Speed up a transformers language model on a CPU, if its masks never show a later token."""
    from transformers import AttentionInterface

    if model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
        AttentionInterface.register("vlkit_backwards", _attend_backwards)
        model.set_attn_implementation("vlkit_backwards")


def _attend_backwards(
    module: Any, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """Given a mask, transformers reads every key, and copies it for each head that shares it."""
    parts, end = [], keys.shape[2] - query.shape[2]
    for rows, bias in zip(*(t.split(_ROWS_AT_ONCE, dim=2) for t in (query, mask)), strict=True):
        end += rows.shape[2]
        seen = keys[:, :, :end], values[:, :, :end], bias[..., :end]
        scale = options.get("scaling")
        parts.append(F.scaled_dot_product_attention(rows, *seen, scale=scale, enable_gqa=True))
    return torch.cat([part.transpose(1, 2) for part in parts], dim=1), None
