"""An entity: what the mentions that are taken to mean one image add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from vlkit.resolution.arrays import Flags, Vector, length, padded
from vlkit.resolution.matching.evidence import Clues
from vlkit.resolution.memory.observation import Observation

NOT_PINNED = -1


class Standing(NamedTuple):
    """What is known of an entity beside its clues; or of many entities, with a row for each."""

    weight: Any  # of all its mentions
    in_play: Flags  # at every one of them
    pinned: Any  # the slot that a user has given it

    @classmethod
    def of(cls, entities: Sequence[Entity], slots: int) -> Self:
        each = [entity.standing for entity in entities]
        return cls(
            np.array([own.weight for own in each]),
            padded([own.in_play for own in each], slots),
            np.array([own.pinned for own in each]),
        )

    def joined_by(self, mention: Observation, weight: Any) -> Self:
        return type(self)(
            self.weight + weight,
            self.in_play & mention.in_play[: self.in_play.shape[-1]],
            self.pinned if mention.pinned is None else np.full_like(self.pinned, mention.pinned),
        )


@dataclass(frozen=True, eq=False)
class Entity:
    """Holds clues and no answer, so images can come and go."""

    members: tuple[Observation, ...]  # the latest, and earlier ones that described it
    clues: Clues  # the weighted sum of all its mentions' own
    standing: Standing
    withdrawn: dict[int, float]  # logits for the slots that left play as it was talked of

    @classmethod
    def unseen(cls, like: Observation) -> Self:
        nothing = tuple(map(np.zeros_like, like.clues))
        return cls((), nothing, Standing(0.0, like.in_play, NOT_PINNED), {})

    @cached_property
    def gist_length(self) -> float:
        """Its gist is the sum of those of the members that describe."""
        gists = [member.gist for member in self.members if member.wording.content]
        return length(reduce(np.add, gists)) if gists else 1.0

    def joined_by(self, mention: Observation, weight: float, members_kept: int) -> Entity:
        return Joining(mention, members_kept).to(self, weight)

    def withdrawing(self, slots: Iterable[int], logit: float) -> Self:
        raised = {slot: self.withdrawn.get(slot, 0) + logit for slot in slots}
        return replace(self, withdrawn=self.withdrawn | raised)


class Joining:
    """Joins one mention to many entities, and works out once what they have in common.

    Late in a chat nearly every grouping has an entity of its own for the mention to join.
    """

    def __init__(self, mention: Observation, members_kept: int) -> None:
        self._mention, self._members_kept = mention, members_kept
        self._clues = cache(lambda weight: [np.float32(weight) * clue for clue in mention.clues])
        self._standings: dict[tuple[bytes, int], Standing] = {}

    def to(self, entity: Entity, weight: float) -> Entity:
        members, clues, standing = [*entity.members, self._mention], entity.clues, entity.standing
        if len(members) > self._members_kept:
            sizes = [len(member.wording.content) for member in members[:-3]]
            del members[sizes.index(min(sizes))]
        if weight:
            clues = tuple(map(_sum, clues, self._clues(weight), strict=True))
        if (key := (standing.in_play.tobytes(), int(standing.pinned))) not in self._standings:
            self._standings[key] = standing.joined_by(self._mention, weight)
        _, in_play, pinned = self._standings[key]
        standing = Standing(standing.weight + weight, in_play, pinned)
        return Entity(tuple(members), clues, standing, entity.withdrawn)


def _sum(earlier: Vector, later: Vector) -> Vector:
    """A clue with an entry a slot is longer once images have come."""
    if len(earlier) == len(later):
        return earlier + later
    return np.concatenate([earlier + later[: len(earlier)], later[len(earlier) :]])
