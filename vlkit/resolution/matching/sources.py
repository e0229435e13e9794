"""The sources of evidence that answers rest on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from vlkit.resolution.arrays import Array, Vector
from vlkit.resolution.matching.candidates import Candidates
from vlkit.resolution.matching.evidence import Source
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.wording import Wording, with_noun

_CLUES_AT_ONCE = 128  # a long chat has a thousand, whose copy would not fit the processor's cache


def sources_for(queries: Queries, is_plain: bool) -> list[Source]:
    """Add a new source here."""
    return [DescribedLooks(queries)] if is_plain else [Looks(queries)]


@dataclass(frozen=True)
class Looks:
    """What the picture shows. A clue is text alone, so it also scores pictures that come later."""

    queries: Queries

    def read(self, wording: Wording, description: str, candidates: Candidates) -> Vector:
        return self.queries.query(wording, description)

    def score(self, clues: Sequence[Vector], candidates: Candidates) -> Array:
        # NumPy would wake threads of its own, which then spin while the next turn needs the cores.
        images, starts = (
            torch.from_numpy(candidates.embeddings),
            range(0, len(clues), _CLUES_AT_ONCE),
        )
        parts = (torch.from_numpy(np.array(clues[at : at + _CLUES_AT_ONCE])) for at in starts)
        return torch.cat([texts @ images.T for texts in parts]).double().numpy()


class DescribedLooks(Looks):
    """The paper's method: the CRDG's description, and none of the mention's own words."""

    def read(self, wording: Wording, description: str, candidates: Candidates) -> Vector:
        text = self.queries.plain(with_noun(description, self.queries.noun))
        return np.float32(self.queries.settings.scale) * text
