"""A conversation's images. Each keeps its slot for good, so memory outlives a removal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from vlkit.data.dialogue import check_candidates
from vlkit.data.image_fields import Fields
from vlkit.errors import DataError
from vlkit.resolution.arrays import Flags, Vector
from vlkit.resolution.matching.quantities import Quantity, quantity_of
from vlkit.resolution.matching.terms import terms_of_fields


@dataclass(frozen=True, eq=False)
class Candidate:
    """A picture that a mention may mean, with all that sources of evidence know of it."""

    name: str  # only for the answer: it is no evidence
    embedding: Vector
    fields: Fields = field(default_factory=dict)

    @cached_property
    def terms(self) -> frozenset[str]:
        return terms_of_fields(self.fields)

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {k: own for k, value in self.fields.items() if (own := quantity_of(value))}


class Candidates:
    def __init__(self) -> None:
        self.pictures: list[Candidate] = []  # by slot
        self.slots: dict[str, int] = {}  # of those that have not been removed
        self._embeddings: Vector = np.zeros((0, 0), np.float32)

    def copy(self) -> Self:
        twin = type(self)()
        twin.pictures, twin.slots = self.pictures.copy(), self.slots.copy()
        return twin

    @property
    def embeddings(self) -> Vector:
        """A row a slot. Stacked when asked for, so that a copy that is only kept stays small."""
        if new := [picture.embedding for picture in self.pictures[len(self._embeddings) :]]:
            self._embeddings = np.vstack([self._embeddings.reshape(-1, len(new[0])), *new])
        return self._embeddings

    def add(self, pictures: Sequence[Candidate]) -> None:
        if taken := [picture.name for picture in pictures if picture.name in self.slots]:
            raise DataError(f"there is already a candidate called '{taken[0]}'")
        self.check_room(len(pictures))
        # In order of content, so that neither names nor their order can break a tie.
        for picture in sorted(pictures, key=_content):
            self.slots[picture.name] = len(self.pictures)
            self.pictures.append(picture)

    def check_room(self, more: int) -> None:
        check_candidates(len(self.slots) + more)

    def remove(self, names: Iterable[str]) -> None:
        for slot in {self.slot_of(name) for name in names}:
            del self.slots[self.pictures[slot].name]

    def slot_of(self, name: str) -> int:
        if name not in self.slots:
            raise DataError(f"there is no candidate called '{name}'")
        return self.slots[name]

    def in_play(self, names: Iterable[str] | None) -> Flags:
        return self.flags(self.slots.values() if names is None else map(self.slot_of, names))

    def flags(self, slots: Iterable[int]) -> Flags:
        flags = np.zeros(len(self.pictures), bool)
        flags[list(slots)] = True
        return flags


def _content(picture: Candidate) -> tuple[bytes, str, str]:
    return picture.embedding.tobytes(), repr(sorted(picture.fields.items())), picture.name
