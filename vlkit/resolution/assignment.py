"""Different entities are different images: belief propagation over one-to-one assignments."""

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 6
_CONTESTED = 64  # among many images, only those that some entity favours can be taken


def availability(beliefs: NDArray[np.float64], elsewhere: float) -> NDArray[np.float64]:
    """For each entity and image, the chance that no other entity is that image.

    `beliefs` is (..., entities, images), with rows that sum to 1, or to 0 for an entity that
    claims nothing. `elsewhere` is the weight of an entity being none of the images, which also
    absorbs an entity that was split in two by mistake.
    """
    demand = beliefs.reshape(-1, beliefs.shape[-1]).max(axis=0)
    contested = demand >= np.sort(demand)[-_CONTESTED:][0]
    claims = beliefs[..., contested]
    rest = elsewhere + beliefs[..., ~contested].sum(axis=-1, keepdims=True)
    free = np.ones_like(claims)
    for _ in range(_ROUNDS):
        held = claims * free
        bids = claims / (rest + (held.sum(axis=-1, keepdims=True) - held).clip(min=0))
        free = 1 / (1 + (bids.sum(axis=-2, keepdims=True) - bids).clip(min=0))
    result = np.ones_like(beliefs)
    result[..., contested] = free
    return result
