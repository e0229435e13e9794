"""Scaled dot-product attention, by the quickest route for the device and number format."""

import torch
import torch.nn.functional as F
from torch import Tensor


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
