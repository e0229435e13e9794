"""All that a request is run against."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from vlkit.resolution.arrays import Array, Flags
from vlkit.resolution.config import RequestSettings
from vlkit.resolution.matching.candidates import Candidates
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.terms import terms_of
from vlkit.resolution.requests.fit import Fit, Pictures, holding
from vlkit.resolution.requests.measures import Measure, measure_for
from vlkit.resolution.requests.places import in_reading_order
from vlkit.resolution.requests.request import Part
from vlkit.resolution.talk import Talk


@dataclass
class Situation:
    settings: RequestSettings
    fit: Fit
    queries: Queries
    nouns: Nouns | None  # None where the chat has a topic
    candidates: Candidates
    talk: Talk
    in_play: Flags

    @cached_property
    def on_screen(self) -> list[int]:
        """With no screen, all candidates are."""
        if self.talk.rows is None:
            return np.flatnonzero(self.in_play).tolist()
        return [slot for slot in in_reading_order(self.talk.rows) if self.in_play[slot]]

    @cached_property
    def slots(self) -> list[int]:
        """Every candidate: the screen in reading order, and then the rest."""
        return list(dict.fromkeys([*self.on_screen, *np.flatnonzero(self.in_play).tolist()]))

    @cached_property
    def _pictures(self) -> Pictures:
        return Pictures(
            self.candidates.embeddings[self.slots],
            [self.candidates.pictures[slot].terms for slot in self.slots],
            [self.talk.remarks_on(slot) for slot in self.slots],
        )

    @cached_property
    def _queries(self) -> Queries:
        if not self.nouns or self.talk.rows is None:
            return self.queries
        shown = self.candidates.embeddings[sorted(self.on_screen)]
        noun = self.nouns.shared_by(shown, self.queries.settings.noun_share)
        return replace(self.queries, noun=noun)

    def _by_slot(self, values: torch.Tensor) -> Array:
        spread = np.zeros(len(self.in_play))
        spread[self.slots] = values.numpy()
        return spread

    @torch.inference_mode()
    def fits(self, words: str, is_several: bool) -> Array:
        """For each slot, the logit that its picture fits the words."""
        signs = self.fit.signs(words, is_several, self._queries, self._pictures)
        return self._by_slot(self.fit(signs))

    def held(self, terms: frozenset[str]) -> Array:
        """The share of the terms that each picture's fields, or remarks on it, hold."""
        in_fields, in_remarks = holding(terms, self._pictures.fields, self._pictures.remarks)
        return self._by_slot(in_fields.maximum(in_remarks).sum(dim=1) / max(len(terms), 1))

    def recalling(self, words: str) -> Array:
        """How many of the words were said of each picture."""
        return self._by_slot(holding(terms_of(words), self._pictures.remarks)[0].sum(dim=1))

    def likeness(self, slot: int) -> Array:
        """Of each picture to that one, in looks and in fields. At most 2."""
        own, pictures = self.candidates.pictures[slot], self._pictures
        looks = torch.from_numpy(pictures.embeddings) @ torch.tensor(own.embedding)
        shared = [len(own.terms & terms) / max(len(own.terms), 1) for terms in pictures.fields]
        return self._by_slot(looks + torch.tensor(shared))

    def measure(self, part: Part) -> Measure | None:
        records = self.talk.records.items()
        said = {slot: record.price for slot, record in records if record.price is not None}
        return measure_for(part, {s: self.candidates.pictures[s] for s in self.slots}, said)
