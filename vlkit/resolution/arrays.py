"""The kinds of array that matching and memory pass around."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Array = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]


def length(vector: Vector) -> float:
    """Never 0, so that it can be divided by."""
    return max(float(np.linalg.norm(vector)), 1e-4)


def unit(vector: Vector) -> Vector:
    return vector / np.float32(length(vector))


def padded(rows: Sequence[NDArray[Any]], width: int) -> NDArray[Any]:
    """A table of rows that have an entry a slot. Slots that came after a row was made get 0."""
    table = np.zeros((len(rows), width), rows[0].dtype)
    table[np.arange(width) < np.array(list(map(len, rows)))[:, None]] = np.concatenate(rows)
    return table
