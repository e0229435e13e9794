"""Different entities are different images: belief propagation over one-to-one assignments."""

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 6


def availability(claims: NDArray[np.float64], elsewhere: float) -> NDArray[np.float64]:
    """For each entity and image, the chance that no other entity is that image.

    `claims` is (..., entities, images): each entity's belief in the images that are in dispute.
    `elsewhere` is the weight of an entity being no image at all, which also absorbs an entity
    that was split in two by mistake.
    """
    rest = elsewhere + (1 - claims.sum(axis=-1, keepdims=True)).clip(min=0)
    free = np.ones_like(claims)
    for _ in range(_ROUNDS):
        held = claims * free
        bids = claims / (rest + (held.sum(axis=-1, keepdims=True) - held).clip(min=0))
        free = 1 / (1 + (bids.sum(axis=-2, keepdims=True) - bids).clip(min=0))
    return free
