"""Many guesses at how a dialogue's mentions group into entities.

Each guess draws its own links, so a doubtful link is made in some and not in others.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from vlkit.resolution.arrays import Array, Flags, Indices, Vector
from vlkit.resolution.config import MemorySettings
from vlkit.resolution.memory.entity import Entity, Joining
from vlkit.resolution.memory.observation import Observation


class Options(NamedTuple):
    """The entities that a mention may continue. Groupings share most, so each is listed once."""

    entities: list[Entity]  # the last stands for a new one
    rows: Indices  # (groupings, options): indices of entities, padded and ended with the new one
    real: Flags  # False for the padding

    @property
    def is_new(self) -> Flags:
        return self.rows == len(self.entities) - 1


class Draws(NamedTuple):
    """How each grouping takes a mention in."""

    columns: Vector  # the place of the entity that it continues; past the last for a new one
    weights: Vector  # what it adds to that entity

    @classmethod
    def among(cls, options: Options, links: Array, weights: Array, seed: int) -> Self:
        """Each draws one of its `links`. `weights` is what the mention would add to each entity."""
        noise = np.random.default_rng(seed).gumbel(size=links.shape)
        columns = (links + noise).argmax(axis=1)
        drawn = options.rows[np.arange(len(columns)), columns]
        return cls(columns.astype(np.float32), weights[drawn].astype(np.float32))


@dataclass(frozen=True)
class Groupings:
    settings: MemorySettings
    each: tuple[tuple[Entity, ...], ...]  # its entities, with the most recently mentioned last
    in_play: Flags  # at the last mention

    @classmethod
    def empty(cls, settings: MemorySettings) -> Self:
        return cls(settings, ((),) * settings.groupings, np.zeros(0, bool))

    def options(self, mention: Observation) -> Options:
        entities = list(dict.fromkeys(everyone := list(chain.from_iterable(self.each))))
        index = {entity: row for row, entity in enumerate(entities)}
        sizes = np.array(list(map(len, self.each)))
        real = np.arange(sizes.max() + 1) < sizes[:, None]
        rows = np.full(real.shape, len(entities))
        rows[real] = list(map(index.__getitem__, everyone))
        real[:, -1] = True
        return Options([*entities, Entity.unseen(mention)], rows, real)

    def joined_by(self, mention: Observation, draws: Draws) -> Self:
        settings, new = self.settings, Entity.unseen(mention)
        columns, weights = draws.columns.astype(int).tolist(), draws.weights.tolist()
        # Cached, so that groupings go on sharing their entities.
        joined = cache(Joining(mention, settings.members).to)
        each = (
            (*own[:at], *own[at + 1 :], joined(own[at] if at < len(own) else new, weight))
            for own, at, weight in zip(self.each, columns, weights, strict=True)
        )
        return replace(self, each=tuple(own[-settings.entities :] for own in each))

    def after_withdrawals(self, mention: Observation) -> Self:
        """An image that leaves play was mostly just chosen, ranked or dismissed."""
        before, now, settings = self.in_play, mention.in_play, self.settings
        only_left = len(before) == len(now) and not (now & ~before).any()
        gone = np.flatnonzero(before & ~now).tolist() if only_left else []
        # With "it", the talk has not moved on, so what left was something else.
        if not (0 < len(gone) <= settings.withdrawn_at_once and mention.wording.content):
            return replace(self, in_play=now)

        marked = cache(lambda entity, logit: entity.withdrawing(gone, logit))
        logits = [settings.withdrawn_earlier, *[settings.withdrawn] * len(gone)]
        each = (
            (
                *own[: -len(logits)],
                *map(marked, own[-len(logits) :], logits[-len(own) :], strict=False),
            )
            for own in self.each
        )
        return replace(self, each=tuple(each), in_play=now)
