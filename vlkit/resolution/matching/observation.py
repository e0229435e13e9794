"""A mention as memory takes it in, and the entity that mentions of one image add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from vlkit.resolution.matching.wording import Wording

Vector = NDArray[np.float32]
Array = NDArray[np.float64]
Flags = NDArray[np.bool_]

_MEMBERS_KEPT = 8


def unit(vector: Vector) -> Vector:
    return vector / np.float32(max(float(np.linalg.norm(vector)), 1e-4))


@dataclass(frozen=True, eq=False)
class Observation:
    number: int  # counts mentions
    turn: int
    speaker: str | None
    round: str | None
    wording: Wording
    gist: Vector  # unit length: what sets its own words apart from a bare "the one"
    query: Vector  # its dot product with an image's embedding is the evidence for that image
    in_play: Flags  # by image slot; images that were added later have no entry
    pinned: int | None = None  # the slot that a user has said it means


@dataclass(frozen=True, eq=False)
class Entity:
    """Holds text alone, so images can come and go."""

    members: tuple[Observation, ...]  # the latest, and earlier ones that described it
    evidence: Vector  # the weighted sum of all its mentions' queries
    weight: float
    in_play: Flags  # at every one of its mentions
    pinned: int | None
    withdrawn: dict[int, float]  # logits for the slots that left play as it was talked of

    @classmethod
    def unseen(cls, like: Observation) -> Self:
        return cls((), np.zeros_like(like.query), 0.0, like.in_play, None, {})

    @cached_property
    def gist(self) -> Vector:
        gists = (member.gist for member in self.members if member.wording.content)
        return unit(sum(gists, np.zeros_like(self.evidence)))

    def joined_by(self, mention: Observation, weight: float) -> Self:
        members = [*self.members, mention]
        if len(members) > _MEMBERS_KEPT:
            members.remove(min(members[:-3], key=lambda member: len(member.wording.content)))
        return type(self)(
            tuple(members),
            self.evidence + np.float32(weight) * mention.query,
            self.weight + weight,
            self.in_play & mention.in_play[: len(self.in_play)],
            self.pinned if mention.pinned is None else mention.pinned,
            self.withdrawn,
        )

    def withdrawing(self, slots: Iterable[int], logit: float) -> Self:
        raised = {slot: self.withdrawn.get(slot, 0) + logit for slot in slots}
        return replace(self, withdrawn=self.withdrawn | raised)


class Evidence(NamedTuple):
    """What many entities say of the images: a row for each, and a column for each image."""

    scores: Array
    weights: Array
    in_play: Flags
    pinned: NDArray[np.int64]  # -1 for none
    withdrawn: Array

    @classmethod
    def of(cls, entities: Sequence[Entity], images: Vector) -> Self:
        evidence = np.array([entity.evidence for entity in entities])
        # NumPy would wake threads of its own, which then spin while the next turn needs the cores.
        scores = (torch.from_numpy(evidence) @ torch.from_numpy(images).T).double().numpy()
        in_play, withdrawn = np.zeros(scores.shape, bool), np.zeros(scores.shape)
        for row, entity in enumerate(entities):
            in_play[row, : len(entity.in_play)] = entity.in_play
            for slot, logit in entity.withdrawn.items():
                withdrawn[row, slot] = logit
        pinned = np.array([-1 if entity.pinned is None else entity.pinned for entity in entities])
        weights = np.array([entity.weight for entity in entities])
        return cls(scores, weights, in_play, pinned, withdrawn)

    def joined_by(self, mention: Observation, scores: Array, weights: Array) -> Self:
        """What `Entity.joined_by` would make of each. `scores` is the mention's own."""
        return self._replace(
            scores=self.scores + weights[:, None] * scores,
            weights=self.weights + weights,
            in_play=self.in_play & mention.in_play,
            pinned=self.pinned if mention.pinned is None else np.full(len(weights), mention.pinned),
        )
