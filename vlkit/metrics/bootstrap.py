"""Uncertainty by resampling. Each row of statistics is one unit: an image, or a dialogue."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Score = Callable[[Array], Array]  # from summed statistics to scores, along the last axis

RESAMPLES = 2000


class Difference(NamedTuple):
    difference: float
    low: float  # of the 95% interval
    high: float
    p_value: float  # two-sided


def _resampled(statistics: Array, score: Score) -> Array:
    """The same seed draws the same units for every system, which is what pairs them."""
    generator, units = np.random.default_rng(0), len(statistics)
    draws = (
        np.bincount(generator.integers(units, size=units), None, units) for _ in range(RESAMPLES)
    )
    return score(np.stack([counts @ statistics for counts in draws]))


def intervals(statistics: Array, score: Score) -> list[tuple[float, float]]:
    """The 95% interval of each score."""
    bounds = np.nanpercentile(_resampled(statistics, score), [2.5, 97.5], axis=0)
    return [(low, high) for low, high in bounds.T.tolist()]


def paired_bootstrap(system: Array, baseline: Array, score: Score) -> list[Difference]:
    """For each score, `system` minus `baseline`. Both have a row for the same units."""
    observed = score(system.sum(axis=0)) - score(baseline.sum(axis=0))
    differences = _resampled(system, score) - _resampled(baseline, score)
    low, high = np.percentile(differences, [2.5, 97.5], axis=0)
    rarer_side = np.minimum((differences <= 0).sum(axis=0), (differences >= 0).sum(axis=0))
    p_values = np.minimum(1, 2 * (rarer_side + 1) / (RESAMPLES + 1))
    return [Difference(*row) for row in np.column_stack([observed, low, high, p_values]).tolist()]
