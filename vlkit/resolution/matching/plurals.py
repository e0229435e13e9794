"""Which images a plural mention means: "both red ones", "them", "the others"."""

from collections.abc import Sequence

import numpy as np

from vlkit.resolution.arrays import Array, Flags
from vlkit.resolution.matching.wording import Wording

_REMAINDER = {"others", "other", "rest", "remaining"}
_EVERYTHING = {"all", "everything"}


def choose_several(
    wording: Wording, scores: Array, in_play: Flags, recent: Sequence[list[int]]
) -> tuple[list[int], bool]:
    """The slots, and whether the words or the dialogue settle them.

    `recent` holds the slots that the latest mentions were taken to mean, newest first.
    """
    playing = np.flatnonzero(in_play)
    ranked = playing[np.argsort(-scores[playing], stable=True)].tolist()
    recent = [kept for slots in recent if (kept := [slot for slot in slots if in_play[slot]])]
    if recent and _REMAINDER & set(wording.words[:3]):
        ranked = [slot for slot in ranked if slot not in recent[0]] or ranked
        if not wording.content:
            return ranked[: wording.count], wording.count in (None, len(ranked))
    if wording.content:
        return ranked[: wording.count or _before_largest_gap(scores[ranked])], True
    if wording.count == len(ranked) or (_EVERYTHING & set(wording.words) and not wording.count):
        return ranked, True
    if recent and len(recent[0]) > 1 and wording.count in (None, len(recent[0])):
        return recent[0], True
    lately = list(dict.fromkeys(slot for slots in recent for slot in slots))
    if lately and not wording.count:  # one photo can show several things, and be a "them"
        return lately[:2], len(lately) > 1
    count = wording.count or len(ranked)
    return list(dict.fromkeys([*lately, *ranked]))[:count], len(lately) >= count


def _before_largest_gap(descending: Array) -> int:
    gaps = -np.diff(descending)[1:]
    return 2 + int(gaps.argmax()) if len(gaps) else len(descending)
