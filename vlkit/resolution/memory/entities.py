"""Entity memory: many guesses at how a dialogue's mentions group into entities, averaged.

Each guess draws its own links, so a doubtful link is made in some and not in others. An entity's
image is worked out afresh each time from all that was said of it, and earlier answers are never fed
back, so a mistake does not confirm itself.
"""

from functools import cache
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from vlkit.resolution.config import MemorySettings
from vlkit.resolution.matching.observation import (
    Array,
    Entity,
    Evidence,
    Flags,
    Observation,
    Vector,
)
from vlkit.resolution.memory.assignment import availability
from vlkit.resolution.memory.linker import Linker, link_features

MAX_ENTITIES = 32  # the longest unmentioned goes first, so a turn's cost stays flat
_DISPUTED = 64  # among many images, only those that some entity favours can be taken
_OUT_OF_PLAY = -4.0  # people do at times name an image that is no longer a candidate
_PINNED = 30.0
# An image that leaves play has mostly been chosen, ranked or dismissed, so it is the entity that
# was talked of last, or else the one before. These are the logits.
_WITHDRAWN, _WITHDRAWN_EARLIER = 8.0, 2.0
_FEW = 3  # more that leave at once say nothing
_TINY = 1e-12


class EntityMemory:
    def __init__(self, linker: Linker, settings: MemorySettings) -> None:
        self.linker, self.settings = linker, settings
        # Each holds its entities, with the most recently mentioned last.
        self.groupings: list[tuple[Entity, ...]] = [()] * settings.groupings
        self.in_play: Flags = np.zeros(0, bool)

    def observe(
        self,
        mention: Observation,
        previous: Observation | None,
        images: Vector,
        allowed: NDArray[np.bool_],
        remember: bool = True,
    ) -> Array:
        """The probability that the mention means each of the `allowed` images."""
        settings = self.settings
        self._note_withdrawals(mention)
        # Groupings share most entities, so each is scored once. The last stands for a new one.
        entities = list(dict.fromkeys(chain.from_iterable(self.groupings)))
        features = link_features(mention, entities, previous)
        with torch.inference_mode():
            logits = torch.cat(self.linker(features)).numpy()
        entities.append(Entity.unseen(mention))
        # Saying "the black one" again is hardly more evidence than saying it once.
        closest = np.append(features.likeness.numpy().max(axis=1, initial=0), 0)
        novelty = (1 - closest**2).clip(min=0)
        weights = novelty.clip(min=settings.repeat_weight) * bool(mention.wording.content)
        rows, real = self._table(entities)  # (groupings, options)
        is_new = rows == len(entities) - 1

        evidence, scores = Evidence.of(entities, images), (images @ mention.query).astype(float)
        before = self._beliefs(evidence)
        disputed = np.argsort(-before.max(axis=0), stable=True)[:_DISPUTED]
        claims = before[:, disputed][rows]
        firmness = np.array([0, settings.lone_claim, 1])[[min(len(e.members), 2) for e in entities]]
        free = availability(claims * firmness[rows, None], settings.elsewhere)
        taken = (1 - settings.doubt) * (1 - free)  # (groupings, options, disputed images)

        # A link needs the dialogue to suggest it, and the two sides to fit the same image.
        own, lost = _own_belief(mention, scores, allowed), claims * taken
        fit = ((before @ own)[rows] - lost @ own[disputed]) / (1 - lost.sum(axis=-1))
        support = np.log(fit.clip(min=0) + _TINY)
        support -= support[:, -1:]
        # Like words favour the same image whatever they mean, and the linker has counted them.
        support = settings.support * np.minimum(support, novelty[rows] * support)
        links = np.where(real, logits[rows] + support + settings.newness * is_new, -np.inf)
        if remember:
            # Seeded by the mention's number, so a dialogue always gets the same answers.
            noise = np.random.default_rng(mention.number).gumbel(size=links.shape)
            drawn = rows[np.arange(len(rows)), (links + noise).argmax(axis=1)].tolist()
            joined = {
                row: entities[row].joined_by(mention, float(weights[row])) for row in {*drawn}
            }
            self.groupings = [
                (*(e for e in grouping if e is not entities[row]), joined[row])[-MAX_ENTITIES:]
                for grouping, row in zip(self.groupings, drawn, strict=True)
            ]

        after = self._beliefs(evidence.joined_by(mention, scores, weights))
        after = _normalised((after + _TINY) * allowed)
        lost = after[:, disputed][rows] * taken
        weights = softmax(links, axis=1) / (1 - lost.sum(axis=-1))
        pooled = np.bincount(rows.ravel(), weights.ravel(), len(entities)) @ after
        pooled[disputed] -= np.einsum("go,goi->i", weights, lost)
        # In a long chain the mention's own words would be drowned, even if the link is wrong.
        return _normalised(pooled * (own + _TINY) ** settings.own_words)

    def _note_withdrawals(self, mention: Observation) -> None:
        before, self.in_play = self.in_play, mention.in_play
        if len(before) != len(self.in_play) or (self.in_play & ~before).any():
            return
        gone = np.flatnonzero(before & ~self.in_play).tolist()
        # With "it", the talk has not moved on, so what left was something else.
        if not (0 < len(gone) <= _FEW and mention.wording.content):
            return

        # Cached, so that groupings go on sharing their entities.
        marked = cache(lambda entity, logit: entity.withdrawing(gone, logit))
        logits = [_WITHDRAWN_EARLIER, *[_WITHDRAWN] * len(gone)]
        self.groupings = [
            (*own[: -len(logits)], *map(marked, own[-len(logits) :], logits[-len(own) :]))
            for own in self.groupings
        ]

    def _table(self, entities: list[Entity]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Each grouping's entities by their index, padded with the new one, which ends each row."""
        index = {entity: row for row, entity in enumerate(entities)}
        width = max(len(grouping) for grouping in self.groupings) + 1
        rows = np.full((len(self.groupings), width), len(entities) - 1)
        for row, grouping in zip(rows, self.groupings, strict=True):
            row[: len(grouping)] = [index[entity] for entity in grouping]
        real = rows < len(entities) - 1
        real[:, -1] = True
        return rows, real

    def _beliefs(self, evidence: Evidence) -> Array:
        scores = evidence.scores / evidence.weights.clip(min=1)[:, None] ** self.settings.discount
        scores += evidence.withdrawn - _OUT_OF_PLAY * evidence.in_play
        for row in np.flatnonzero(evidence.pinned >= 0):
            scores[row, evidence.pinned[row]] = scores[row].max() + _PINNED
        beliefs: Array = softmax(scores, axis=1)
        return beliefs


def _own_belief(mention: Observation, scores: Array, allowed: Flags) -> Array:
    scores = scores.copy()
    if mention.pinned is not None:
        scores[mention.pinned] = scores.max() + _PINNED
    belief: Array = softmax(np.where(allowed, scores, -np.inf))
    return belief


def _normalised(weights: Array) -> Array:
    shares: Array = weights / weights.sum(axis=-1, keepdims=True)
    return shares
