"""Attention within groups of tokens, such as a picture's prefix and the captions that follow it."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.runtime.attention import attend

# oneDNN takes 5 ms to build a kernel for each new shape, so lengths are rounded up.
_LENGTH_STEP, _TOKEN_STEP = 8, 32
_ROOM = 12  # steps that a cache makes room for at a time


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Queries are (groups, tokens, heads, size), and the others (groups, heads, keys, size)."""
    shared = queries.unflatten(2, (keys.shape[1], -1)).permute(0, 2, 3, 1, 4)
    mixed = attend(shared.flatten(2, 3), keys, values, bias)
    return mixed.view(shared.shape).permute(0, 3, 1, 2, 4).flatten(2, 3)


def _bias(visible: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
    """`visible` (groups, tokens, keys), once for each query head that shares a key head."""
    bias = torch.where(visible, 0.0, -torch.inf).to(queries.dtype)
    return bias.repeat(1, queries.shape[1] // keys.shape[1], 1)[:, None]


class WholeGroups:
    """One pass over groups that lie end to end. Only attention sees them padded.

    In a group, part 0 comes first and is seen by all. Each other part sees only that and itself.
    """

    def __init__(self, parts: Tensor) -> None:
        """`parts` is (groups, longest): each token's part, and -1 after a group's end."""
        parts = F.pad(parts, (0, -parts.shape[1] % _LENGTH_STEP), value=-1)
        self.present = parts >= 0
        order = torch.arange(parts.shape[1], device=parts.device)
        is_shared = (parts[:, None] == 0) | (parts[:, None] == parts[..., None])
        self.visible = is_shared & (order <= order[:, None])
        slots = self.present.flatten().nonzero()[:, 0]
        self.slots = F.pad(slots, (0, -len(slots) % _TOKEN_STEP))
        self.positions = self.visible.sum(dim=-1).flatten()[self.slots] - 1
        self.tokens = self.present.flatten().cumsum(0) - 1  # padding repeats the token before it
        self.seen: list[Tensor] = []  # for each layer: (2, groups, key heads, longest, size)
        self.bias: Tensor | None = None

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if self.bias is None:
            self.bias = _bias(self.visible, queries, keys)
        both = self._padded(torch.stack([keys, values], dim=1)).permute(2, 0, 3, 1, 4)
        self.seen.append(both)
        mixed = _attend(self._padded(queries), *both.unbind(), self.bias)  # type: ignore[call-arg]
        return mixed.flatten(0, 1).index_select(0, self.slots)

    def _padded(self, tokens: Tensor) -> Tensor:
        return tokens.index_select(0, self.tokens).unflatten(0, self.present.shape)


class GrowingGroups:
    """A key-value cache in which each group's rows share its prefix, and take a token a step.

    A row's tokens stay where they were written. Beams that change parents change only their mask.
    """

    def __init__(self, layers: list[Tensor], prefix: Tensor, length: int) -> None:
        self.layers, self.prefix, self.length = layers, prefix, length

    @classmethod
    def after(cls, prefixes: WholeGroups) -> Self:
        return cls(prefixes.seen, prefixes.present, prefixes.present.shape[1])

    def select(self, groups: Tensor) -> Self:
        layers = [layer.index_select(1, groups) for layer in self.layers]
        return type(self)(layers, self.prefix[groups], self.length)

    def step(self, visible: Tensor | None, rows: int) -> Tensor:
        """Make way for a token in each row, and add it to what the row sees: (rows, keys)."""
        each = rows // len(self.prefix)
        if visible is None:
            visible = self.prefix.repeat_interleave(each, dim=0)
        own = torch.eye(each, dtype=torch.bool, device=visible.device).repeat(len(self.prefix), 1)
        visible, self.length = torch.cat([visible, own], dim=1), self.length + each
        self.visible = F.pad(visible, (0, -self.length % _TOKEN_STEP)).unflatten(0, (-1, each))
        if (lacking := self.visible.shape[2] - self.layers[0].shape[3]) > 0:
            self.layers = [F.pad(layer, (0, 0, 0, lacking + _ROOM * each)) for layer in self.layers]
        return visible

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if layer == 0:
            self.bias = _bias(self.visible, queries, keys)
        groups, each, width = self.visible.shape
        seen = self.layers[layer][:, :, :, :width]
        for store, new in zip(seen, (keys, values), strict=True):
            by_head = new.unflatten(0, (groups, each)).transpose(1, 2)
            store[:, :, self.length - each : self.length] = by_head
        return _attend(queries.unflatten(0, (groups, each)), seen[0], seen[1], self.bias).flatten(
            0, 1
        )
