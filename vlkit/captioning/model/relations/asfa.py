"""ASFA, our reconstruction: how much each region matters within its image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Asfa(nn.Module):
    """A gate g = 2·sigmoid(·) from a region and a summary of its image. It starts at 1.

    The gate scales the attention that the region receives. Scaling the feature itself would do
    next to nothing, since the next LayerNorm undoes it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.region = nn.Linear(width, width // 2)
        self.summary = nn.Linear(width, width // 2, bias=False)
        self.gate = nn.Linear(width // 2, 1, bias=False)
        nn.init.zeros_(self.gate.weight)

    def forward(self, regions: Tensor, mask: Tensor) -> Tensor:
        """log g: (images, regions)."""
        present = mask[..., None]
        summary = (regions * present).sum(dim=1, keepdim=True) / present.sum(dim=1, keepdim=True)
        hidden = torch.tanh(self.region(regions) + self.summary(summary))
        return math.log(2) + F.logsigmoid(self.gate(hidden)[..., 0].float())
