"""AORA, our reconstruction: a learned weight r on each relation between regions.

r multiplies G outside the logarithm. Inside it, a weight that depends on the query alone would
cancel in the softmax. Both forms start at r = 0, which is plain ORT.
"""

from torch import Tensor, nn

_RANK = 16


class OneSidedAora(nn.Module):
    """r_m comes from the query region, and all of its relations share it."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, heads, bias=False)
        nn.init.zeros_(self.query.weight)

    def forward(self, regions: Tensor) -> Tensor:
        """(images, heads, queries, 1)."""
        weights: Tensor = self.query(regions)
        return weights.mT[..., None]


class TwoSidedAora(nn.Module):
    """r_mn comes from both regions of the pair."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, heads * _RANK, bias=False)
        self.key = nn.Linear(width, heads * _RANK)
        nn.init.zeros_(self.query.weight)

    def forward(self, regions: Tensor) -> Tensor:
        """(images, heads, queries, keys)."""
        query, key = (
            side(regions).unflatten(-1, (-1, _RANK)).transpose(1, 2)
            for side in (self.query, self.key)
        )
        weights: Tensor = query @ key.mT / _RANK**0.5
        return weights
