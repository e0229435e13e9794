"""Scaled dot-product attention, by the quickest route for the device and number format."""

import torch
import torch.nn.functional as F
from torch import Tensor


def attend(query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """All are (rows, heads, length, size). `bias` is added to the logits; -inf hides a key."""
    bias = None if bias is None else bias.to(query.dtype)
    if query.device.type != "cpu" or query.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(query, keys, values, attn_mask=bias)
    # On sequences as short as ours, the fused kernel takes two to four times as long as this.
    logits = (query * query.shape[-1] ** -0.5) @ keys.mT
    return (logits if bias is None else logits.add_(bias)).softmax(dim=-1) @ values
