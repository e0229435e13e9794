"""Tags that mark where phrases begin and end."""

import math

OUTSIDE, BEGIN, INSIDE = range(3)


def best_tags(scores: list[list[float]]) -> list[int]:
    """The likeliest tags in which every mention has a beginning (Viterbi)."""
    outside: tuple[float, list[int]] = 0.0, []
    within: tuple[float, list[int]] = -math.inf, []
    for own in scores:
        total, tags = max(outside, within)
        outside = total + own[OUTSIDE], [*tags, OUTSIDE]
        within = max(
            (total + own[BEGIN], [*tags, BEGIN]), (within[0] + own[INSIDE], [*within[1], INSIDE])
        )
    return max(outside, within)[1]
