"""From any number of encoded regions to the few tokens that a language model reads."""

import torch
from torch import Tensor, nn

from vlkit.captioning.model.layers import Attention, feed_forward


class Summary(nn.Module):
    """The whole picture's token, and learned queries that attend to the regions as ASFA allows."""

    def __init__(self, tokens: int, width: int, heads: int, size: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(tokens - 1, width))
        self.attention = Attention(width, heads)
        self.feed_forward = feed_forward(width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, size))

    def forward(self, regions: Tensor, bias: Tensor) -> Tensor:
        """(pictures, tokens, size)."""
        queries = self.queries.expand(len(regions), -1, -1)
        # Long queries start out attending to different regions, and not all to the mean.
        found = self.attention(4 * queries, self.attention.remember(regions), bias[:, None, None])
        tokens = torch.cat([regions[:, :1], queries / 4 + 2 * found], dim=1)
        summary: Tensor = self.output(tokens + self.feed_forward(tokens))
        return summary.float()
