"""A conversation's images. Each keeps its slot for good, so memory outlives a removal."""

from collections.abc import Iterable, Mapping

import numpy as np

from vlkit.data.dialogue import check_candidates
from vlkit.errors import DataError
from vlkit.resolution.matching.observation import Flags, Vector


class Candidates:
    def __init__(self) -> None:
        self.names: list[str] = []  # by slot
        self.embeddings: Vector = np.zeros((0, 0), np.float32)
        self.slots: dict[str, int] = {}  # of the images that have not been removed

    def add(self, embeddings: Mapping[str, Vector]) -> None:
        if taken := [name for name in embeddings if name in self.slots]:
            raise DataError(f"there is already a candidate called '{taken[0]}'")
        self.check_room(len(embeddings))
        # In order of content, so that neither names nor their order can break a tie.
        ordered = sorted(embeddings, key=lambda name: (embeddings[name].tobytes(), name))
        if ordered:
            new = np.stack([embeddings[name] for name in ordered])
            self.embeddings = np.concatenate([self.embeddings, new]) if self.names else new
            self.slots.update((name, slot) for slot, name in enumerate(ordered, len(self.names)))
            self.names += ordered

    def check_room(self, more: int) -> None:
        check_candidates(len(self.slots) + more)

    def remove(self, names: Iterable[str]) -> None:
        for slot in {self.slot_of(name) for name in names}:
            del self.slots[self.names[slot]]

    def slot_of(self, name: str) -> int:
        if name not in self.slots:
            raise DataError(f"there is no candidate called '{name}'")
        return self.slots[name]

    def in_play(self, names: Iterable[str] | None) -> Flags:
        flags = np.zeros(len(self.names), bool)
        flags[list(self.slots.values() if names is None else map(self.slot_of, names))] = True
        return flags
