"""Entity memory: which image a mention means, given all that was said of each entity.

An entity's image is worked out afresh each time, and earlier answers are never fed back, so a
mistake does not confirm itself. The answer is the mean over all groupings.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from vlkit.resolution.arrays import Array, Flags, Indices
from vlkit.resolution.config import MemorySettings
from vlkit.resolution.matching.evidence import Evidence
from vlkit.resolution.memory.assignment import availability
from vlkit.resolution.memory.entity import NOT_PINNED, Entity, Standing
from vlkit.resolution.memory.groupings import Draws, Groupings, Options
from vlkit.resolution.memory.link_features import link_features
from vlkit.resolution.memory.linker import Linker
from vlkit.resolution.memory.observation import Observation

_DISPUTED = 64  # among many images, only those that some entity favours can be taken
_PINNED = 30.0  # a lead in logits that nothing makes up
_TINY = 1e-12


class _Rivalry(NamedTuple):
    """Different entities are different images."""

    disputed: Indices  # slots
    taken: Array  # (groupings, options, disputed): the chance that another entity is that image

    def lost(self, beliefs: Array, options: Options) -> Array:
        """The part of each option's belief that is in images that others have taken."""
        return beliefs[:, self.disputed][options.rows] * self.taken


class _Judgement(NamedTuple):
    options: Options
    links: Array  # (groupings, options): logits for the mention continuing each
    weights: Array  # what it would add to each entity
    probabilities: Array  # by slot


class EntityMemory:
    def __init__(self, linker: Linker, settings: MemorySettings) -> None:
        self.linker, self.settings = linker, settings
        self.groupings = Groupings.empty(settings)  # immutable, so a copy of memory is cheap

    def observe(
        self, mention: Observation, previous: Observation | None, evidence: Evidence, allowed: Flags
    ) -> tuple[Array, Draws]:
        """Take a mention in. Returns the probability that it means each of the `allowed` images."""
        options, links, weights, probabilities = self._judge(mention, previous, evidence, allowed)
        # Seeded by the mention's number, so a dialogue always gets the same answers.
        draws = Draws.among(options, links, weights, seed=mention.number)
        self.groupings = self.groupings.joined_by(mention, draws)
        return probabilities, draws

    def recall(self, mention: Observation, draws: Draws) -> None:
        """Take a mention in as `observe` once did, without scoring any entity."""
        self.groupings = self.groupings.after_withdrawals(mention).joined_by(mention, draws)

    def look_up(
        self, mention: Observation, previous: Observation | None, evidence: Evidence
    ) -> int:
        """The slot that some words would mean. They join no entity."""
        return int(self._judge(mention, previous, evidence, mention.in_play).probabilities.argmax())

    def _judge(
        self, mention: Observation, previous: Observation | None, evidence: Evidence, allowed: Flags
    ) -> _Judgement:
        settings = self.settings
        self.groupings = self.groupings.after_withdrawals(mention)
        options = self.groupings.options(mention)
        entities, rows = options.entities, options.rows
        logits, novelty = self._ask_linker(mention, previous, entities[:-1])
        # Saying "the black one" again is hardly more evidence than saying it once.
        weights = novelty.clip(min=settings.repeat_weight) * bool(mention.wording.content)

        scores = evidence.score([*(entity.clues for entity in entities), mention.clues])
        scores, own_scores = scores[:-1], scores[-1]
        standing, withdrawn = Standing.of(entities, len(allowed)), _withdrawn(entities, scores)
        before = self._beliefs(scores, standing, withdrawn)
        after = self._beliefs(
            scores + weights[:, None] * own_scores, standing.joined_by(mention, weights), withdrawn
        )
        own, rivalry = _own_belief(mention, own_scores, allowed), self._rivalry(before, options)

        # A link needs the dialogue to suggest it, and the two sides to fit the same image.
        support = _support(own, before, options, rivalry)
        # Like words favour the same image whatever they mean, and the linker has counted them.
        support = settings.support * np.minimum(support, novelty[rows] * support)
        links = logits[rows] + support + settings.newness * options.is_new
        links = np.where(options.real, links, -np.inf)

        pooled = _pool(_normalised((after + _TINY) * allowed), links, options, rivalry)
        # In a long chain the mention's own words would be drowned, even if the link is wrong.
        probabilities = _normalised(pooled * (own + _TINY) ** settings.own_words)
        return _Judgement(options, links, weights, probabilities)

    def _ask_linker(
        self, mention: Observation, previous: Observation | None, known: list[Entity]
    ) -> tuple[Array, Array]:
        """For each entity and then a new one: the link's logit, and how new the words are to it."""
        features = link_features(mention, known, previous)
        with torch.inference_mode():
            logits = torch.cat(self.linker(features)).numpy()
        closest = np.append(features.likeness.numpy().max(axis=1, initial=0), np.float64(0))
        return logits, (1 - closest**2).clip(min=0)

    def _beliefs(self, scores: Array, standing: Standing, withdrawn: Array) -> Array:
        """(entities, slots): which image each entity is, judged alone."""
        scores = scores / standing.weight.clip(min=1)[:, None] ** self.settings.discount
        scores += withdrawn + self.settings.in_play * standing.in_play
        rows = np.flatnonzero(standing.pinned != NOT_PINNED)
        scores[rows, standing.pinned[rows]] = scores[rows].max(axis=1) + _PINNED
        return softmax(scores, axis=1)

    def _rivalry(self, beliefs: Array, options: Options) -> _Rivalry:
        settings = self.settings
        disputed = np.argsort(-beliefs.max(axis=0), stable=True)[:_DISPUTED]
        sizes = np.array([len(entity.members) for entity in options.entities])
        firmness = np.array([0, settings.lone_claim, 1])[sizes.clip(max=2)]
        claims = beliefs[:, disputed] * firmness[:, None]
        free = availability(claims[options.rows], settings.elsewhere)
        return _Rivalry(disputed, (1 - settings.doubt) * (1 - free))


def _withdrawn(entities: list[Entity], like: Array) -> Array:
    logits = np.zeros_like(like)
    for row, entity in enumerate(entities):
        for slot, logit in entity.withdrawn.items():
            logits[row, slot] = logit
    return logits


def _own_belief(mention: Observation, scores: Array, allowed: Flags) -> Array:
    scores = scores.copy()
    if mention.pinned is not None:
        scores[mention.pinned] = scores.max() + _PINNED
    return softmax(np.where(allowed, scores, -np.inf))


def _support(own: Array, beliefs: Array, options: Options, rivalry: _Rivalry) -> Array:
    """(groupings, options): the log of how much better than a new entity each fits the mention."""
    lost = rivalry.lost(beliefs, options)
    fit = ((beliefs @ own)[options.rows] - lost @ own[rivalry.disputed]) / (1 - lost.sum(axis=-1))
    support = np.log(fit.clip(min=0) + _TINY)
    return support - support[:, -1:]


def _pool(beliefs: Array, links: Array, options: Options, rivalry: _Rivalry) -> Array:
    """The sum over groupings and links of the linked entity's belief, less what others took."""
    lost = rivalry.lost(beliefs, options)
    weights = softmax(links, axis=1) / (1 - lost.sum(axis=-1))
    pooled = np.bincount(options.rows.ravel(), weights.ravel(), len(beliefs)) @ beliefs
    pooled[rivalry.disputed] -= np.einsum("go,goi->i", weights, lost)
    return pooled


def _normalised(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)
