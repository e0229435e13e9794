"""SigLIP's image tower with token merging (Bolya et al., ICLR 2023).

Each layer averages its most alike tokens. Later layers then have less to do, and the tokens that
remain follow objects, so they serve as regions.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.vision.regions import grid_boxes


def encode_merging(tower: Any, pixels: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The embedding, about `count` tokens, and their boxes, from a `SiglipVisionModel`."""
    tokens = tower.embeddings(pixels)
    rows, columns = (side // tower.config.patch_size for side in pixels.shape[2:])
    centres = grid_boxes(rows, columns).to(pixels.device).view(-1, 2, 2).mean(dim=1)
    # Sums over each token's patches, from which its box follows: 1, x, y, x², y².
    moments = torch.cat([torch.ones_like(centres[:, :1]), centres, centres**2], dim=1)
    moments = moments.expand(len(tokens), -1, -1)

    layers = tower.encoder.layers
    for index, layer in enumerate(layers):
        update, keys = _attend(layer.self_attn, layer.layer_norm1(tokens), moments[..., 0])
        tokens = tokens + update
        surplus = tokens.shape[1] - count
        merges = min(-(-surplus // (len(layers) - index)), tokens.shape[1] // 2)
        if merges > 0:
            tokens, moments = _merge(tokens, moments, keys, merges)
        tokens = tokens + layer.mlp(layer.layer_norm2(tokens))

    tokens = tower.post_layernorm(tokens)
    return _pool(tower.head, tokens, moments[..., 0]), tokens, _boxes(moments, rows, columns)


def _attend(attention: Any, tokens: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Self-attention in which a token counts once for each patch in it. Also returns the keys."""
    query, key, value = (
        project(tokens).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    bias = sizes.log().to(query.dtype)[:, None, None, :]
    mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=bias)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2)), key.mean(dim=1)


def _merge(tokens: Tensor, moments: Tensor, keys: Tensor, merges: int) -> tuple[Tensor, Tensor]:
    """Fold the `merges` even tokens that best match an odd token into their matches."""
    keys = F.normalize(keys.float(), dim=-1)
    likeness, match = (keys[:, ::2] @ keys[:, 1::2].mT).max(dim=-1)
    order = likeness.argsort(dim=-1, descending=True, stable=True)
    folded, kept = order[:, :merges], order[:, merges:]
    odd = torch.arange(1, tokens.shape[1], 2, device=tokens.device).expand(len(tokens), -1)
    survivors = torch.cat([2 * kept, odd], dim=1)
    targets = match.gather(1, folded) + kept.shape[1]  # positions among the survivors
    images = torch.arange(len(tokens), device=tokens.device)[:, None]

    # Only a few tokens change, so update those rather than averaging all of them.
    together = (targets[:, :, None] == targets[:, None, :]).float()
    added, merged_moments = moments[images, 2 * folded], moments[images, survivors]
    before = merged_moments[images, targets]
    after = before + together @ added
    merged = tokens[images, survivors]
    total = merged[images, targets] * before[..., :1]
    total = total + together @ (tokens[images, 2 * folded] * added[..., :1])
    merged[images, targets] = (total / after[..., :1]).to(tokens.dtype)
    merged_moments[images, targets] = after
    return merged, merged_moments


def _pool(head: Any, tokens: Tensor, sizes: Tensor) -> Tensor:
    probe = head.probe.expand(len(tokens), -1, -1)
    bias = sizes.log().to(tokens.dtype)
    pooled = head.attention(probe, tokens, tokens, key_padding_mask=bias, need_weights=False)[0]
    embedding: Tensor = (pooled + head.mlp(head.layernorm(pooled)))[:, 0]
    return embedding


def _boxes(moments: Tensor, rows: int, columns: int) -> Tensor:
    """The box with the same centre and spread as a token's patches: exact for a rectangle."""
    centre, square = (moments[..., 1:] / moments[..., :1]).chunk(2, dim=-1)
    patch = moments.new_tensor([1 / columns, 1 / rows])
    half = (12 * (square - centre**2).clamp(min=0) + patch**2).sqrt() / 2
    return torch.cat([centre - half, centre + half], dim=-1).clamp(0, 1)
