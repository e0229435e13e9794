"""Token merging (Bolya et al., ICLR 2023).

Each layer averages its most alike tokens. Later layers then have less to do, and the tokens that
remain follow objects, so they serve as regions.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.vision.regions import grid_boxes


def patch_moments(rows: int, columns: int) -> Tensor:
    """1, x, y, x² and y² of each patch. A token sums its patches', which gives its box."""
    centres = grid_boxes(rows, columns).view(-1, 2, 2).mean(dim=1)
    return torch.cat([torch.ones_like(centres[:, :1]), centres, centres**2], dim=1)


def merge(tokens: Tensor, moments: Tensor, keys: Tensor, merges: int) -> tuple[Tensor, Tensor]:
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


def boxes_of(moments: Tensor, rows: int, columns: int) -> Tensor:
    """The box with the same centre and spread as a token's patches: exact for a rectangle."""
    centre, square = (moments[..., 1:] / moments[..., :1]).chunk(2, dim=-1)
    patch = moments.new_tensor([1 / columns, 1 / rows])
    half = (12 * (square - centre**2).clamp(min=0) + patch**2).sqrt() / 2
    return torch.cat([centre - half, centre + half], dim=-1).clamp(0, 1)
