"""The one interface through which anything that a mention says counts for or against a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from vlkit.resolution.arrays import Array, Vector
from vlkit.resolution.matching.candidates import Candidates
from vlkit.resolution.matching.wording import Wording

Clues = tuple[Vector, ...]  # one from each source


class Source(Protocol):
    """Reads a mention into a clue, and scores the candidates by clues. `sources.py` lists them.

    Memory keeps only the weighted sum of an entity's clues, so a score must be linear in its clue.
    A clue may simply be a logit for each slot, which `arrays.padded` then scores.
    """

    def read(self, wording: Wording, description: str, candidates: Candidates) -> Vector:
        """Zeros if the mention says nothing of this kind."""

    def score(self, clues: Sequence[Vector], candidates: Candidates) -> Array:
        """Logits: (clues, slots). There may be more slots than when a clue was read."""


@dataclass(frozen=True)
class Evidence:
    """All sources together. Their logits add up."""

    sources: Sequence[Source]
    candidates: Candidates

    def read(self, wording: Wording, description: str) -> Clues:
        return tuple(source.read(wording, description, self.candidates) for source in self.sources)

    def score(self, many: Sequence[Clues]) -> Array:
        scores = (
            source.score([clues[at] for clues in many], self.candidates)
            for at, source in enumerate(self.sources)
        )
        return reduce(np.add, scores)

    def score_one(self, clues: Clues) -> Array:
        return self.score([clues])[0]
