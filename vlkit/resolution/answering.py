"""From a turn's mentions to answers: by what the app said, by a request, or by memory."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import expit

from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution.arrays import Flags
from vlkit.resolution.history import Said
from vlkit.resolution.matching.candidates import Candidate, Candidates
from vlkit.resolution.matching.queries import Embed, Queries
from vlkit.resolution.matching.terms import terms_of
from vlkit.resolution.matching.wording import Wording, read_wording, with_noun
from vlkit.resolution.models import Models
from vlkit.resolution.recollection import Recollection, Verdict
from vlkit.resolution.requests.request import Request
from vlkit.resolution.requests.routing import is_for_memory, request_from
from vlkit.resolution.requests.running import run
from vlkit.resolution.requests.situation import Situation
from vlkit.resolution.results import Ranked, Resolution
from vlkit.resolution.talk import REMARK, Talk
from vlkit.text.english import head_noun


class Answerer:
    """One dialogue's state on the image side."""

    def __init__(self, models: Models, embed: Embed, topic: str | None) -> None:
        self.models, self.candidates, self.talk = models, Candidates(), Talk()
        queries = Queries(embed, models.config.memory, head_noun(topic or ""))
        self.nouns = None if queries.noun else models.nouns
        self.named = 0, 0  # how many images had come, and were left, when the noun was chosen
        self.recollection = Recollection(models, queries, self.candidates, self.talk)
        self.memory_is_behind = False  # the talk has moved to a picture without its knowing

    def copy(self) -> Self:
        """A state that later turns leave as it is. All that never changes in place is shared."""
        twin = copy(self)
        twin.candidates, twin.talk = self.candidates.copy(), self.talk.copy()
        twin.recollection = self.recollection.copy(twin.candidates, twin.talk)
        return twin

    @property
    def turns(self) -> int:
        return self.talk.turn + 1

    @property
    def queries(self) -> Queries:
        return self.recollection.queries

    def add(self, pictures: Sequence[Candidate]) -> None:
        self.candidates.add(pictures)
        self.talk.arrive(sorted(self.candidates.slot_of(picture.name) for picture in pictures))

    def prefetch(self, turns: Iterable[Turn]) -> None:
        """Embed in one batch the texts of the mentions that the CRDG described."""
        mentions = [(turn, m) for turn in turns for m in turn.mentions or [] if m.description]
        if mentions and self.models.linker:
            self._name_images()
            self.queries.prefetch(
                (read_wording(turn, mention, self.queries.noun), mention.description or "")
                for turn, mention in mentions
            )

    def _name_images(self) -> None:
        """With no topic, the noun comes from the images, and changes as they do."""
        slots = self.candidates.slots
        if self.nouns and self.named != (now := (len(self.candidates.pictures), len(slots))):
            images = self.candidates.embeddings[sorted(slots.values())]
            noun = self.nouns.shared_by(images, self.queries.settings.noun_share)
            self.recollection.queries, self.named = replace(self.queries, noun=noun), now

    def answer_turn(self, said: Said) -> list[Resolution]:
        """Adds the choices that it lacks to `said`.

        A choice that is already there is followed. Its answer is not read, so it is unranked.
        """
        turn, talk, answers = said.turn, self.talk, []
        talk.begin(turn, self.candidates)
        mentions, in_play = turn.mentions or [], talk.in_play(turn, self.candidates)
        if turn.about:
            talk.own_offer = talk.own_offer._replace(requests=said.requests)
            if not mentions:
                talk.note(self._slots(turn.about), turn.text)
        for at, mention in enumerate(mentions):
            self._name_images()
            if (verdict := self._judge(said, mention, in_play)) is None:
                continue
            remark = _remark(said, at) if verdict.status == "resolved" else None
            talk.note(verdict.referents, remark, verdict.description * verdict.describes)
            answers += [] if mention.silent else [self._resolution(turn, mention, verdict, in_play)]
        return answers

    def _slots(self, names: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(map(self.candidates.slot_of, names)))

    def _judge(self, said: Said, mention: Mention, in_play: Flags) -> Verdict | None:
        """None for a "yes" that turns out to be about no picture."""
        turn, talk, memory = said.turn, self.talk, self.recollection
        wording = read_wording(turn, mention, self.queries.noun)
        request = next((own for own in said.requests if own.overlaps(mention)), None)
        if request and mention.description and not request.is_plain:
            request = None  # it was too doubtful to take the place of the CRDG's mention
        pick, corrected = request and request.pick, self._slots(mention.referents or [])
        if pick and pick.role == "yes" and not (corrected or turn.about):
            if not (talk.offer.slots and (talk.has_screen or talk.offer.is_question)):
                return None
        if turn.about is not None or not in_play.any():
            self.memory_is_behind = True
            return self._certain(corrected or self._slots(turn.about or []), wording)

        is_description = not pick or all(part.kind == "is" for part in pick.parts)
        pinned = memory.pin(wording, corrected, in_play) if is_description else None
        pinned = corrected[0] if corrected else pinned
        situation = self._situation(in_play)
        if situation and not self._is_for_memory(request, wording, situation):
            if pinned is None:
                request = request or request_from(wording, mention.start, mention.end)
                verdict = self._by_request(request, wording, situation)
            else:
                verdict = self._certain([pinned], wording)._replace(describes=is_description)
            is_one = verdict.status == "resolved" and len(verdict.slots) == 1
            self.memory_is_behind |= is_one and verdict.slots != talk.focus
            return verdict

        self.memory_is_behind, is_absent = False, None
        if situation and pick and pick.role == "one":
            wording = replace(wording, is_plural=False)  # "the red shoes"
            if terms_of(words := pick.words("is")) and pinned is None:
                fits = expit(situation.fits(words, is_several=False))[in_play]
                is_absent = bool(fits.sum() < situation.settings.present_unshown)
        return memory.judge(turn, mention, wording, in_play, pinned, said.choices, is_absent)

    def _situation(self, in_play: Flags) -> Situation | None:
        if not (fit := self.models.fit):
            return None
        settings = self.models.config.requests
        return Situation(
            settings, fit, self.queries, self.nouns, self.candidates, self.talk, in_play
        )

    def _is_for_memory(self, request: Request | None, wording: Wording, now: Situation) -> bool:
        talk, pictures = self.talk, self.candidates.pictures
        if talk.has_screen:
            return False
        if not (wording.content or wording.ruled_out or (wording.is_plural and not request)):
            was_removed = any(self.candidates.slots.get(pictures[s].name) != s for s in talk.focus)
            if self.memory_is_behind or talk.is_arrival_news or was_removed:
                return False
        return not request or is_for_memory(request, wording, now, self.recollection.heard_stems())

    def _certain(self, slots: list[int], wording: Wording) -> Verdict:
        shares = self.candidates.flags(slots) / max(len(slots), 1)
        return Verdict(shares, slots, "resolved" if slots else "no_match", wording.text, False)

    def _by_request(self, request: Request, wording: Wording, situation: Situation) -> Verdict:
        slots, is_sure, beliefs = run(request, situation)
        beliefs = (beliefs + 1e-9) * situation.in_play
        status = "no_match" if not slots else "resolved" if is_sure else "ambiguous"
        describes = bool(request.is_plain and request.pick and request.pick.all("is"))
        description = wording.text
        if not describes and len(slots) == 1 and (record := self.talk.records.get(slots[0])):
            description = record.description or description
        return Verdict(beliefs / beliefs.sum(), slots, status, description, describes)  # type: ignore[arg-type]

    def _resolution(self, turn: Turn, mention: Mention, own: Verdict, in_play: Flags) -> Resolution:
        pictures, playing = self.candidates.pictures, np.flatnonzero(in_play)
        order = playing[np.argsort(-own.probabilities[playing], stable=True)]
        names = [pictures[slot].name for slot in order.tolist()]
        return Resolution(
            turn=self.talk.turn,
            start=mention.start,
            end=mention.end,
            mention=turn.words_at(mention),
            description=with_noun(own.description, self.queries.noun),
            status=own.status,
            referents=[pictures[slot].name for slot in own.referents],
            ranking=list(map(Ranked, names, own.probabilities[order].tolist(), strict=True)),
        )


def _remark(said: Said, at: int) -> str:
    """What a turn says of its mention with that number, up to the next one."""
    text, mentions = said.turn.text, said.turn.mentions or []
    mention, stop = mentions[at], next((own.start for own in mentions[at + 1 : at + 2]), len(text))
    start = max(mention.start - REMARK // 4, 0) if at == 0 else mention.start
    # The words of "not the red one" or "next to the cat" are about another picture.
    is_qualified = any(own.qualifiers and own.overlaps(mention) for own in said.requests)
    if is_qualified or read_wording(said.turn, mention, None).ruled_out:
        start = mention.end
    return text[start : min(max(stop, mention.end), start + REMARK)]
