"""Which entity a mention continues, judged from the dialogue alone."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from vlkit.loading.hub import loading
from vlkit.loading.model_folder import read_weights
from vlkit.resolution.memory.link_features import (
    ENTITY_FEATURES,
    MENTION_FEATURES,
    PAIR_FEATURES,
    Links,
)

LINKER_WEIGHTS = "linker.safetensors"


class _Gelu(nn.Module):
    """`nn.GELU` goes through oneDNN, which keeps a kernel for each number of entities.

    Those lie between ever larger arrays in the heap, so a long chat would take gigabytes.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * torch.special.ndtr(inputs)


class Linker(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.pair = nn.Linear(PAIR_FEATURES, width)
        self.mention = nn.Linear(MENTION_FEATURES, width)
        self.entity = nn.Sequential(
            nn.Dropout(0.2),
            nn.Linear(3 * width + ENTITY_FEATURES, width),
            _Gelu(),
            nn.Linear(width, 1),
        )
        self.new = nn.Linear(MENTION_FEATURES, 1)

    def forward(self, links: Links) -> tuple[Tensor, Tensor]:
        """A logit for each entity, and one for a new entity."""
        present = links.present[..., None]
        hidden = self.pair(links.pairs).add_(self.mention(links.mention)[..., None, None, :])
        hidden = hidden.mul_(present).relu_()
        mean = hidden.sum(dim=-2) / present.sum(dim=-2).clamp(min=1)
        summary = [hidden[..., 0, :], hidden.amax(dim=-2), mean, 3 * links.entities]
        logits = self.entity(torch.cat(summary, dim=-1))
        known = logits[..., 0].float().masked_fill(~links.present[..., 0], -torch.inf)
        return known, self.new(links.mention).float()

    def load(self, folder: Path) -> Self:
        with loading(folder):
            self.load_state_dict(read_weights(folder, LINKER_WEIGHTS))
        return self.eval()
