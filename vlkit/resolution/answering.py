"""From described mentions to answers: memory, plurals, what is ruled out, and how sure to be."""

import math
from collections import deque
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution.arrays import Array, Flags
from vlkit.resolution.config import ResolverConfig
from vlkit.resolution.history import Choice, Choices
from vlkit.resolution.matching.candidates import Candidates
from vlkit.resolution.matching.evidence import Evidence
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.matching.plurals import choose_several
from vlkit.resolution.matching.queries import Embed, Queries
from vlkit.resolution.matching.sources import sources_for
from vlkit.resolution.matching.wording import Wording, read_wording, with_noun, wording_of
from vlkit.resolution.memory.entity_memory import EntityMemory
from vlkit.resolution.memory.groupings import Draws
from vlkit.resolution.memory.linker import Linker
from vlkit.resolution.memory.observation import Observation
from vlkit.resolution.results import Ranked, Resolution, Status
from vlkit.text.english import content_words, head_noun

_RECENT = 6
_THEY = (["they"], ["them"], ["their"])
_HEARD = 40  # mentions; more than the CRDG's window holds
_REMARK = 200  # characters from the start of a mention, in which a message is still about it


class _Heard(NamedTuple):
    wording: Wording
    meant: list[int]
    remark: frozenset[str]  # the stems that its message went on to say of it


class Answerer:
    """One dialogue's state on the image side. With no linker it is the paper's plain method."""

    def __init__(
        self,
        config: ResolverConfig,
        linker: Linker | None,
        nouns: Nouns,
        embed: Embed,
        topic: str | None,
    ) -> None:
        self.config, self.candidates, self.turns = config, Candidates(), 0
        self.queries = Queries(embed, config.memory, head_noun(topic or ""))
        self.nouns = None if self.queries.noun else nouns
        self.named = 0, 0  # how many images had come, and were left, when the noun was chosen
        self.memory = EntityMemory(linker, config.memory) if linker else None
        self.previous: Observation | None = None
        self.recent: deque[list[int]] = deque(maxlen=_RECENT)
        self.heard: deque[_Heard] = deque(maxlen=_HEARD)
        self.corrected: dict[frozenset[str], int] = {}

    def copy(self) -> Self:
        """A state that later turns leave as it is. All that never changes in place is shared."""
        twin = copy(self)
        twin.candidates, twin.memory = self.candidates.copy(), copy(self.memory)
        twin.recent, twin.heard = self.recent.copy(), self.heard.copy()
        twin.corrected = self.corrected.copy()
        return twin

    @property
    def evidence(self) -> Evidence:
        return Evidence(sources_for(self.queries, is_plain=not self.memory), self.candidates)

    def prefetch(self, turns: Iterable[Turn]) -> None:
        """Embed many mentions' texts in one batch."""
        self._name_images()
        self.queries.prefetch(
            (read_wording(turn, mention, self.queries.noun), mention.description or "")
            for turn in (turns if self.memory else [])
            for mention in turn.mentions or []
        )

    def _name_images(self) -> None:
        """With no topic, the noun comes from the images, and changes as they do."""
        slots = self.candidates.slots
        if self.nouns and self.named != (now := (len(self.candidates.pictures), len(slots))):
            images = self.candidates.embeddings[sorted(slots.values())]
            noun = self.nouns.shared_by(images, self.config.memory.noun_share)
            self.queries, self.named = replace(self.queries, noun=noun), now

    def answer_turn(self, turn: Turn, choices: Choices) -> list[Resolution]:
        """Takes the parts of a `history.Said`, and adds the choices that it lacks.

        A choice that is already there is followed. Its answer is not read, so it is unranked.
        """
        answers = []
        for mention in turn.mentions or []:
            pinned = self.candidates.slot_of(mention.referents[0]) if mention.referents else None
            answer = self.answer(self.turns, turn, mention, pinned, choices)
            answers += [] if mention.silent else [answer]
        self.turns += 1
        return answers

    def answer(
        self, number: int, turn: Turn, mention: Mention, pinned: int | None, choices: Choices
    ) -> Resolution:
        """`mention` carries the CRDG's description, and `pinned` a user's correction."""
        self._name_images()
        wording = read_wording(turn, mention, self.queries.noun)
        if self.previous and self.previous.wording.shows_several and wording.words in _THEY:
            wording = replace(wording, is_plural=False, shows_several=True)
        in_play, description = self.candidates.in_play(turn.candidates), mention.description or ""
        if self.memory and wording.ruled_out:
            description = wording.wanted or f"not {wording.ruled_out}"
        status: Status
        if not in_play.any():
            probabilities, slots, status = np.zeros(len(in_play)), list[int](), "no_match"
        elif self.memory:
            seen = self._observe(number, turn, wording, description, in_play, pinned)
            probabilities, slots, status = self._with_memory(self.memory, seen, choices)
            description = self._fitting(wording, description, slots)
            remark = wording_of(turn.text[mention.start :][:_REMARK], None).stems
            self.heard.append(_Heard(seen.wording, slots, remark))
            self.previous = seen
        else:
            scores = self.evidence.score_one(self.evidence.read(wording, description))
            if pinned is not None:
                scores[pinned] = scores.max() + 100
            probabilities = softmax(np.where(in_play, scores, -np.inf))
            slots, status = self._judge(probabilities, description)
        self.recent.appendleft([] if status == "no_match" else slots)

        pictures, playing = self.candidates.pictures, np.flatnonzero(in_play)
        order = playing[np.argsort(-probabilities[playing], stable=True)]
        names = [pictures[slot].name for slot in order.tolist()]
        return Resolution(
            turn=number,
            start=mention.start,
            end=mention.end,
            mention=turn.words_at(mention),
            description=with_noun(description, self.queries.noun),
            status=status,
            referents=[pictures[slot].name for slot in slots] if status != "no_match" else [],
            ranking=list(map(Ranked, names, probabilities[order].tolist(), strict=False)),
        )

    def _observe(
        self,
        number: int,
        turn: Turn,
        wording: Wording,
        description: str,
        in_play: Flags,
        pinned: int | None,
    ) -> Observation:
        if pinned is not None and wording.content:
            self.corrected[wording.content] = pinned
        elif not (wording.is_other or wording.is_plural or pinned is not None):
            known = self.corrected.get(wording.content)
            pinned = known if known is not None and in_play[known] else None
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
        new = described.stems.difference(self._heard_stems(), *(one.remark for one in self.heard))
        if 2 * len(new) > len(described.stems):
            return replace(wording, content=described.content, wanted=description)
        return wording

    def _fitting(self, wording: Wording, description: str, slots: list[int]) -> str:
        """The CRDG never sees the images, and may borrow words that were said of another one."""
        if wording.is_plural or wording.ruled_out:
            return description
        own = [said for said, meant, _ in self.heard if meant == slots and said.content]
        added = wording_of(description, self.queries.noun).stems - wording.stems
        if added.difference(*(said.stems for said in own)).isdisjoint(self._heard_stems()):
            return description
        return wording.wanted if wording.content or not own else own[-1].wanted

    def _heard_stems(self) -> set[str]:
        return {stem for one in self.heard for stem in one.wording.stems}

    def _with_memory(
        self, memory: EntityMemory, seen: Observation, choices: Choices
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
            slots, settled = choose_several(wording, scores, allowed, self.recent)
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
        slots, status = self._judge_in_context(probabilities, seen)
        choices[seen.number] = Choice(slots=slots, status=status, **draws._asdict())
        return probabilities, slots, status

    def _judge_in_context(
        self, probabilities: Array, seen: Observation
    ) -> tuple[list[int], Status]:
        wording = seen.wording
        if (
            not wording.content
            and not (wording.ruled_out or wording.is_other)
            and self.recent
            and not self.recent[0]
            and seen.pinned is None
        ):
            # "It" is still the thing that no image shows.
            return [int(probabilities.argmax())], "no_match"
        return self._judge(probabilities, wording.wanted if seen.pinned is None else "")

    def _ruled_out(self, memory: EntityMemory, seen: Observation) -> list[int]:
        wording, previous = seen.wording, self.previous
        last = self.recent[0] if self.recent and len(self.recent[0]) == 1 else []
        if wording.ruled_out:
            named = wording_of(wording.ruled_out, self.queries.noun)
            if not named.content:
                return self.recent[0] if self.recent else []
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

    def _judge(self, probabilities: Array, description: str) -> tuple[list[int], Status]:
        best, calibration = int(probabilities.argmax()), self.config.calibration
        signs = self.absence_signs(description, probabilities > 0)
        if signs and expit(np.dot(calibration.absence, signs)) > 0.5:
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
