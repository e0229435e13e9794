"""Segments: groups of neighbouring patches that look alike, which serve as regions.

Merged tokens make poor ones. Half of them are lone patches, the rest are scattered over the
picture, and a few are patches that the tower has taken over as scratch space.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.vision.regions import grid_boxes, grid_cells

_ROUNDS = 6
_NEARNESS = 0.8  # what a squared distance, in sides of the picture, takes off a cosine
_SCRATCH_NORM = 3.0  # times the median: scratch patches have 4 to 50, and the others under 2.2


def is_scratch(tokens: Tensor) -> Tensor:
    """True for the tokens of outsize norm, which say nothing of the place where they lie."""
    norms = tokens.float().norm(dim=-1)
    return norms > _SCRATCH_NORM * norms.median(dim=-1, keepdim=True).values


def segment(patches: Tensor, usable: Tensor, rows: int, columns: int, count: int) -> Tensor:
    """k-means on looks and place, from a grid. (images, segments, patches), 1 for a member."""
    looks = F.normalize(patches.float(), dim=-1) * usable[..., None]
    looks = F.normalize(looks - looks.mean(dim=1, keepdim=True), dim=-1)
    places = grid_boxes(rows, columns).view(-1, 2, 2).mean(dim=1).to(patches.device)
    points = torch.cat([looks, (places * math.sqrt(2 * _NEARNESS)).expand(len(looks), -1, -1)], -1)
    centres, _ = grid_cells(points.mT.unflatten(2, (rows, columns)), count)
    for _ in range(_ROUNDS):
        closeness = centres @ points.mT - centres.square().sum(dim=-1, keepdim=True) / 2
        members = F.one_hot(closeness.argmax(dim=1), centres.shape[1]).mT * usable[:, None]
        sizes = members.sum(dim=-1, keepdim=True)
        centres = torch.where(sizes > 0, members.float() @ points / sizes.clamp(min=1), centres)
    return members.float()
