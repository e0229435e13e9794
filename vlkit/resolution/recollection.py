"""Answering a described mention from entity memory: plurals, what is ruled out, and status."""

import math
from collections import deque
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution.arrays import Array, Flags
from vlkit.resolution.history import Choice, Choices
from vlkit.resolution.matching.candidates import Candidates
from vlkit.resolution.matching.evidence import Evidence
from vlkit.resolution.matching.plurals import choose_several
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.sources import sources_for
from vlkit.resolution.matching.wording import Wording, wording_of
from vlkit.resolution.memory.entity_memory import EntityMemory
from vlkit.resolution.memory.groupings import Draws
from vlkit.resolution.memory.observation import Observation
from vlkit.resolution.models import Models
from vlkit.resolution.results import Status
from vlkit.resolution.talk import REMARK, Talk
from vlkit.text.english import content_words

_THEY = (["they"], ["them"], ["their"])
_HEARD = 40  # mentions; more than the CRDG's window holds


class Verdict(NamedTuple):
    probabilities: Array  # by slot
    slots: list[int]  # with no_match, the least bad if any
    status: Status
    description: str
    describes: bool = True  # the description would still tell the picture in a later turn

    @property
    def referents(self) -> list[int]:
        return [] if self.status == "no_match" else self.slots


class _Heard(NamedTuple):
    wording: Wording
    meant: list[int]
    remark: frozenset[str]  # the stems that its message went on to say of it


class Recollection:
    """With no linker it is the paper's plain method."""

    def __init__(
        self, models: Models, queries: Queries, candidates: Candidates, talk: Talk
    ) -> None:
        self.config, self.queries = models.config, queries
        self.candidates, self.talk = candidates, talk
        self.memory = EntityMemory(models.linker, self.config.memory) if models.linker else None
        self.previous: Observation | None = None
        self.heard: deque[_Heard] = deque(maxlen=_HEARD)
        self.corrected: dict[frozenset[str], int] = {}

    def copy(self, candidates: Candidates, talk: Talk) -> Self:
        twin = copy(self)
        twin.candidates, twin.talk, twin.memory = candidates, talk, copy(self.memory)
        twin.heard, twin.corrected = self.heard.copy(), self.corrected.copy()
        return twin

    @property
    def evidence(self) -> Evidence:
        return Evidence(sources_for(self.queries, is_plain=not self.memory), self.candidates)

    def pin(self, wording: Wording, corrected: list[int], in_play: Flags) -> int | None:
        """The picture that a user has said these words mean, now or before."""
        # What "the other red one" means says nothing of "the red one".
        if not (self.memory and wording.content) or wording.is_other:
            return None
        if corrected:
            self.corrected[wording.content] = corrected[0]
        known = None if wording.is_plural else self.corrected.get(wording.content)
        return known if known is not None and in_play[known] else None

    def judge(
        self,
        turn: Turn,
        mention: Mention,
        wording: Wording,
        in_play: Flags,
        pinned: int | None,
        choices: Choices,
        is_absent: bool | None,
    ) -> Verdict:
        """`is_absent` is None where no better judge has said whether any picture fits."""
        description = mention.description or wording.text
        if not self.memory:
            scores = self.evidence.score_one(self.evidence.read(wording, description))
            if pinned is not None:
                scores[pinned] = scores.max() + 100
            probabilities = softmax(np.where(in_play, scores, -np.inf))
            return Verdict(probabilities, *self._judge(probabilities, description), description)
        if self.previous and self.previous.wording.shows_several and wording.words in _THEY:
            wording = replace(wording, is_plural=False, shows_several=True)
        if wording.ruled_out:
            description = wording.wanted or f"not {wording.ruled_out}"
        seen = self._observe(self.talk.turn, turn, wording, description, in_play, pinned)
        probabilities, slots, status = self._with_memory(self.memory, seen, choices, is_absent)
        description = self._fitting(wording, description, slots)
        remark = wording_of(turn.text[mention.start :][:REMARK], None).stems
        self.heard.append(_Heard(seen.wording, slots, remark))
        self.previous = seen
        return Verdict(probabilities, slots, status, description)

    def _observe(
        self,
        number: int,
        turn: Turn,
        wording: Wording,
        description: str,
        in_play: Flags,
        pinned: int | None,
    ) -> Observation:
        wording = self._completed(wording, description)
        clues = self.evidence.read(wording, description)
        return Observation.after(
            self.previous, number, turn, wording, self.queries, clues, in_play, pinned
        )

    def _completed(self, wording: Wording, description: str) -> Wording:
        """The description speaks for "it" if the CRDG found an antecedent new to memory."""
        # Where the words say what is not meant, the CRDG tends to describe just that.
        if wording.content or wording.is_other or wording.ruled_out or wording.is_plural:
            return wording
        described = wording_of(description, self.queries.noun)
        # In "the dog is a wild card, take it", the CRDG may call it "the wild card": no new thing.
        new = described.stems.difference(self.heard_stems(), *(one.remark for one in self.heard))
        if 2 * len(new) > len(described.stems):
            return replace(wording, content=described.content, wanted=description)
        return wording

    def _fitting(self, wording: Wording, description: str, slots: list[int]) -> str:
        """The CRDG never sees the images, and may borrow words that were said of another one."""
        if wording.is_plural or wording.ruled_out:
            return description
        own = [said for said, meant, _ in self.heard if meant == slots and said.content]
        added = wording_of(description, self.queries.noun).stems - wording.stems
        if added.difference(*(said.stems for said in own)).isdisjoint(self.heard_stems()):
            return description
        return wording.wanted if wording.content or not own else own[-1].wanted

    def heard_stems(self) -> set[str]:
        return {stem for one in self.heard for stem in one.wording.stems}

    def _with_memory(
        self, memory: EntityMemory, seen: Observation, choices: Choices, is_absent: bool | None
    ) -> tuple[Array, list[int], Status]:
        evidence, wording = self.evidence, seen.wording
        allowed = seen.in_play.copy()
        if seen.pinned is not None:
            allowed[:] = np.arange(len(allowed)) == seen.pinned
        else:
            allowed[self._ruled_out(memory, seen)] = False
        if not allowed.any():
            return seen.in_play / seen.in_play.sum(), [], "no_match"
        if wording.is_plural and seen.pinned is None:
            scores = evidence.score_one(seen.clues)
            slots, settled = choose_several(wording, scores, allowed, self.talk.recent)
            rest = self.config.memory.plural_rest
            shares = rest * softmax(np.where(allowed, scores, -np.inf))
            shares[slots] += (1 - rest) / len(slots)
            return shares, slots, "resolved" if settled else "ambiguous"

        if choice := choices.get(seen.number):
            memory.recall(seen, Draws(choice.columns, choice.weights))
            return np.zeros(len(allowed)), choice.slots, choice.status
        probabilities, draws = memory.observe(seen, self.previous, evidence, allowed)
        probabilities = probabilities**self.config.calibration.power
        probabilities /= probabilities.sum()
        slots, status = self._judge_in_context(probabilities, seen, is_absent)
        choices[seen.number] = Choice(slots=slots, status=status, **draws._asdict())
        return probabilities, slots, status

    def _judge_in_context(
        self, probabilities: Array, seen: Observation, is_absent: bool | None
    ) -> tuple[list[int], Status]:
        wording = seen.wording
        if (
            not wording.content
            and not (wording.ruled_out or wording.is_other)
            and self.talk.recent
            and not self.talk.recent[0]
            and seen.pinned is None
        ):
            # "It" is still the thing that no image shows.
            return [int(probabilities.argmax())], "no_match"
        return self._judge(probabilities, wording.wanted if seen.pinned is None else "", is_absent)

    def _ruled_out(self, memory: EntityMemory, seen: Observation) -> list[int]:
        wording, previous = seen.wording, self.previous
        last = self.talk.recent[0] if self.talk.recent and len(self.talk.recent[0]) == 1 else []
        if wording.ruled_out:
            named = wording_of(wording.ruled_out, self.queries.noun)
            if not named.content:
                return self.talk.recent[0] if self.talk.recent else []
            if named.content in self.corrected:
                return [self.corrected[named.content]]
            evidence = self.evidence
            clues = evidence.read(named, named.wanted)
            if named.is_plural:
                return choose_several(named, evidence.score_one(clues), seen.in_play, [])[0]
            other = replace(seen, wording=named, gist=self.queries.gist(named), clues=clues)
            return [memory.look_up(other, previous, evidence)]
        # Said back in the same words, "the other red one" is that same other one.
        echoes = (
            previous and previous.wording.is_other and previous.wording.content & wording.content
        )
        return last if wording.is_other and not wording.is_plural and not echoes else []

    def _judge(
        self, probabilities: Array, description: str, is_absent: bool | None = None
    ) -> tuple[list[int], Status]:
        best, calibration = int(probabilities.argmax()), self.config.calibration
        if is_absent is None and (signs := self.absence_signs(description, probabilities > 0)):
            is_absent = expit(np.dot(calibration.absence, signs)) > 0.5
        if is_absent:
            return [best], "no_match"
        return [best], "resolved" if probabilities[best] >= calibration.sure else "ambiguous"

    def absence_signs(self, description: str, among: Flags) -> list[float] | None:
        """What tells that a description fits none of these images. None if it describes nothing."""
        if not (words := content_words(description)):
            return None
        text, neutral = self.queries.meaning(description), self.queries.plain(self.queries.neutral)
        matches = np.where(among, self.candidates.embeddings @ text, -np.inf)
        pull = self.candidates.embeddings[matches.argmax()] @ neutral
        return [
            1.0,
            10 * float(matches.max()),
            10 * float(pull),
            float(text @ neutral),
            math.log(len(words)),
        ]
