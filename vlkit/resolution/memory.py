"""Entity memory: many guesses at how a dialogue's mentions group into entities, averaged.

Each guess draws its own links, so a doubtful link is made in some and not in others. An entity's
image is worked out afresh each time from all that was said of it, and earlier answers are never fed
back, so a mistake does not confirm itself.
"""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from vlkit.resolution.assignment import availability
from vlkit.resolution.config import MemorySettings
from vlkit.resolution.linker import Linker, link_features
from vlkit.resolution.observation import Entity, Flags, Observation, Vector

Array = NDArray[np.float64]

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
        entities = list(dict.fromkeys(e for grouping in self.groupings for e in grouping))
        with torch.no_grad():
            logits = torch.cat(self.linker(link_features(mention, entities, previous))).numpy()
        entities.append(Entity.unseen(mention))
        novelty = _novelty(mention, entities)
        weights = novelty.clip(min=settings.repeat_weight) * bool(mention.wording.content)
        joined = [e.joined_by(mention, float(w)) for e, w in zip(entities, weights, strict=True)]
        rows, real = self._table(entities)  # (groupings, options)
        is_new = rows == len(entities) - 1

        before = self._beliefs(entities, images)
        disputed = np.argsort(-before.max(axis=0), stable=True)[:_DISPUTED]
        claims = before[:, disputed][rows]
        firmness = np.array([0, settings.lone_claim, 1])[[min(len(e.members), 2) for e in entities]]
        free = availability(claims * firmness[rows, None], settings.elsewhere)
        taken = (1 - settings.doubt) * (1 - free)  # (groupings, options, disputed images)

        # A link needs the dialogue to suggest it, and the two sides to fit the same image.
        own, lost = self._own_belief(mention, images, allowed), claims * taken
        fit = ((before @ own)[rows] - lost @ own[disputed]) / (1 - lost.sum(axis=-1))
        support = np.log(fit.clip(min=0) + _TINY)
        support -= support[:, -1:]
        # Like words favour the same image whatever they mean, and the linker has counted them.
        support = settings.support * np.minimum(support, novelty[rows] * support)
        links = np.where(real, logits[rows] + support + settings.newness * is_new, -np.inf)
        if remember:
            # Seeded by the mention's number, so a dialogue always gets the same answers.
            noise = np.random.default_rng(mention.number).gumbel(size=links.shape)
            drawn = rows[np.arange(len(rows)), (links + noise).argmax(axis=1)]
            self.groupings = [
                (*(e for e in grouping if e is not entities[row]), joined[row])[-MAX_ENTITIES:]
                for grouping, row in zip(self.groupings, drawn, strict=True)
            ]

        after = _normalised((self._beliefs(joined, images) + _TINY) * allowed)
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

    def _beliefs(self, entities: list[Entity], images: Vector) -> Array:
        evidence = np.array([entity.evidence for entity in entities])
        # NumPy would wake threads of its own, which then spin while the next turn needs the cores.
        scores = (torch.from_numpy(evidence) @ torch.from_numpy(images).T).double().numpy()
        scores /= np.array([[max(1.0, e.weight) ** self.settings.discount] for e in entities])
        for row, entity in zip(scores, entities, strict=True):
            row[: len(entity.in_play)] -= _OUT_OF_PLAY * entity.in_play
            for slot, logit in entity.withdrawn.items():
                row[slot] += logit
            if entity.pinned is not None:
                row[entity.pinned] = row.max() + _PINNED
        beliefs: Array = softmax(scores, axis=1)
        return beliefs

    def _own_belief(
        self, mention: Observation, images: Vector, allowed: NDArray[np.bool_]
    ) -> Array:
        scores = (images @ mention.query).astype(float)
        if mention.pinned is not None:
            scores[mention.pinned] = scores.max() + _PINNED
        belief: Array = softmax(np.where(allowed, scores, -np.inf))
        return belief


def _novelty(mention: Observation, entities: list[Entity]) -> Array:
    """Saying "the black one" again is hardly more evidence than saying it once."""
    likeness = cache(lambda said: float(mention.gist @ said.gist) if said.wording.content else 0.0)
    closest = np.array([max([0.0, *map(likeness, entity.members)]) for entity in entities])
    return (1 - closest**2).clip(min=0)


def _normalised(weights: Array) -> Array:
    shares: Array = weights / weights.sum(axis=-1, keepdims=True)
    return shares
