"""Pre-norm transformer layers. A bias is added to attention logits; -inf hides a key."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vlkit.runtime.attention import attend


class KeysValues(NamedTuple):
    keys: Tensor  # (rows, heads, length, head size)
    values: Tensor

    def select(self, rows: Tensor) -> KeysValues:
        return KeysValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def remember(self, tokens: Tensor) -> KeysValues:
        both = self.key_value(tokens).unflatten(-1, (2, self.heads, -1))
        return KeysValues(*both.permute(2, 0, 3, 1, 4).contiguous())

    def forward(self, tokens: Tensor, memory: KeysValues, bias: Tensor | None) -> Tensor:
        """Consecutive rows of `tokens` may share a row of `memory`, as an image's beams do."""
        query = self.query(tokens).view(len(memory.keys), -1, self.heads, memory.keys.shape[-1])
        mixed = attend(query.transpose(1, 2), *memory, bias)
        output: Tensor = self.output(mixed.transpose(1, 2).reshape(tokens.shape))
        return output


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
    )


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, relations: nn.Module | None) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.relations = relations
        self.feed_forward = feed_forward(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, regions: Tensor, bias: Tensor, geometry: Tensor | None) -> Tensor:
        normed = self.norm(regions)
        if self.relations is not None:
            bias = bias + self.relations(normed, geometry)
        regions = regions + self.dropout(
            self.attention(normed, self.attention.remember(normed), bias)
        )
        output: Tensor = regions + self.dropout(self.feed_forward(regions))
        return output


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.self_norm, self.cross_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.self_attention, self.cross_attention = Attention(width, heads), Attention(width, heads)
        self.feed_forward = feed_forward(width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        words: Tensor,
        word_bias: Tensor | None,
        image: KeysValues,
        image_bias: Tensor,
        past: KeysValues | None,
    ) -> tuple[Tensor, KeysValues]:
        """Takes whole captions with no `past`, or one more word with it."""
        normed = self.self_norm(words)
        seen = self.self_attention.remember(normed)
        if past is not None:
            seen = KeysValues(*(torch.cat(pair, dim=2) for pair in zip(past, seen, strict=True)))
        words = words + self.dropout(self.self_attention(normed, seen, word_bias))
        words = words + self.dropout(
            self.cross_attention(self.cross_norm(words), image, image_bias)
        )
        return words + self.dropout(self.feed_forward(words)), seen
