"""A mention as memory takes it in."""

from dataclasses import dataclass
from typing import Self

from vlkit.data.dialogue import Turn
from vlkit.resolution.arrays import Flags, Vector
from vlkit.resolution.matching.evidence import Clues
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.wording import Wording


@dataclass(frozen=True, eq=False)
class Observation:
    number: int  # counts mentions
    turn: int
    speaker: str | None
    round: str | None
    wording: Wording
    gist: Vector  # unit length: what sets its own words apart from a bare "the one"
    clues: Clues
    in_play: Flags  # by image slot; images that were added later have no entry
    pinned: int | None  # the slot that a user has said it means

    @classmethod
    def after(
        cls,
        previous: Observation | None,
        turn_number: int,
        turn: Turn,
        wording: Wording,
        queries: Queries,
        clues: Clues,
        in_play: Flags,
        pinned: int | None = None,
    ) -> Self:
        """The next mention of a dialogue, in training and in use alike."""
        number, gist = previous.number + 1 if previous else 0, queries.gist(wording)
        return cls(
            number, turn_number, turn.speaker, turn.round, wording, gist, clues, in_play, pinned
        )
