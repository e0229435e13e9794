"""Running one phrase: each of its parts narrows the pictures down, or leans towards some."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from vlkit.resolution.arrays import Array
from vlkit.resolution.matching.terms import terms_of
from vlkit.resolution.requests.measures import in_order, meeting
from vlkit.resolution.requests.places import count_of, counted, neighbours, placed
from vlkit.resolution.requests.request import CONDITIONS, MOVES, ORDERS, PLACES, Phrase
from vlkit.resolution.requests.situation import Situation
from vlkit.text.cleaning import words_of

_NEAR_AT_HAND = frozenset({"this", "these"})
_COMPARING = frozenset({"more", "less", "worse"})


class Selected(NamedTuple):
    slots: list[int]  # none if nothing fits
    is_sure: bool
    beliefs: Array  # by slot, in any scale


class Context(NamedTuple):
    """What a request's other phrases say."""

    among: Sequence[int] | None = None
    left_out: Sequence[int] = ()
    landmarks: Sequence[int] | None = None
    favoured: Sequence[int] = ()
    options: Sequence[int] = ()  # that the last turn offered, in its order


class Selection:
    def __init__(self, situation: Situation, phrase: Phrase, context: Context) -> None:
        self.situation, self.phrase, self.context = situation, phrase, context
        self.talk, self.settings = situation.talk, situation.settings
        self.slots = situation.slots if context.among is None else list(context.among)
        self.is_sure = phrase.sureness >= self.settings.sure_reading
        self.is_several, self.count = phrase.is_several, count_of(phrase)
        self.is_scoped = context.among is not None  # or else pictures on the screen come first
        self.leanings = np.zeros(len(situation.in_play))
        self.fits: Array | None = None
        if self.count == 1:
            self.is_several, self.count = False, None

    def run(self) -> Selected:
        words = self.phrase.words("is")
        if terms_of(words):
            self.fits = self.situation.fits(words, self.is_several)
        for step in (self._point, self._recall, self._place, self._compare):
            step()
        left_out = set(self.context.left_out)
        self.slots = [slot for slot in self.slots if slot not in left_out]
        self._lean(self.context.favoured, self.settings.fresh)
        if self.phrase.all(*ORDERS) and (ordered := self._order()):
            return ordered
        if self.phrase.all("first") and (first := self._first()):
            return first
        return self._several() if self.is_several else self._one()

    def _keep(self, slots: Iterable[int]) -> None:
        allowed = set(self.slots)
        self.slots, self.is_scoped = [slot for slot in slots if slot in allowed], True

    def _lean(self, slots: Iterable[int], logit: float) -> None:
        self.leanings[list(slots)] += logit

    def _fitting(self, slots: Sequence[int], least: float = 0.5) -> list[int]:
        return [s for s in slots if self.fits is None or expit(self.fits[s]) >= least]

    def _point(self) -> None:
        """ "It", "those", "both" and "the other one"."""
        phrase, talk = self.phrase, self.talk
        is_bare = len(phrase.parts) == 1
        if phrase.all("other"):
            last = talk.focus
            company = next((s for s in talk.recent if set(s) > set(last)), None) or talk.fresh_set
            if len(last) == 1 and not company and not self.is_several:
                self._lean(talk.latest(2), self.settings.fresh)
            if rest := self._fitting([slot for slot in company if slot not in last]):
                self._keep(rest)
            self.slots = [slot for slot in self.slots if slot not in last]
        elif phrase.all("it") and not phrase.all(*PLACES, *MOVES, "like"):
            meant = self._pointed_at()
            if meant is None:
                self.is_sure &= self.is_several or self.fits is not None
            elif self.fits is not None and not self.is_several:
                self._lean(meant, self.settings.pointed)
            elif is_bare or self._fitting(meant):
                self._keep(meant)
        elif self.count and is_bare and not self.is_scoped:
            sets = talk.fresh_set, self.situation.on_screen, talk.latest(self.count)
            self._keep(next((own for own in sets if len(own) == self.count), self.slots))

    def _pointed_at(self) -> list[int] | None:
        talk, words = self.talk, words_of(self.phrase.words("it"))
        if talk.is_arrival_news and (_NEAR_AT_HAND.intersection(words) or not talk.focus):
            return talk.arrived
        if not talk.recent:
            return None
        if self.count:
            return own if len(own := talk.fresh_set) == self.count else talk.latest(self.count)
        if not self.is_several:
            # After a thing that no picture shows, "it" is still that thing.
            return talk.recent[0] if self.fits is None else talk.focus
        is_whole_screen = self.phrase.role == "among" or "all" in words or "these" in words
        return talk.fresh_set or (None if is_whole_screen else talk.focus)

    def _recall(self) -> None:
        """ "The one from before", "the new ones" and "something like it"."""
        phrase, talk, situation = self.phrase, self.talk, self.situation
        if phrase.all("new"):
            self.is_sure &= bool(talk.arrived)
            self._keep(talk.arrived or self.slots)
        if phrase.all("gone"):
            shown = set(situation.on_screen)
            self._keep(self._fitting([s for s in self.slots if s not in shown], 0.2) or self.slots)
        if phrase.all("earlier", "first"):
            recalled = situation.recalling(phrase.words("earlier", "first"))
            self.leanings += self.settings.recalled * recalled.clip(max=2)
            for slot, record in talk.records.items():
                self.leanings[slot] += self.settings.talked_of * (1 + record.alone)
            if not self.is_several and not recalled[talk.focus].any():
                self._lean(talk.focus, -self.settings.talked_of)
            if self.is_several and (known := [s for s in talk.records if s in self.slots]):
                self._keep([slot for slot in known if recalled[slot] == recalled[known].max()])
                self.is_sure &= self.fits is not None
            self.is_scoped = True
        if phrase.all("like"):
            models = self._landmarks()
            self.slots = [slot for slot in self.slots if slot not in models]
            for slot in models[:1]:
                self.leanings += self.settings.likeness * situation.likeness(slot)
            if self.fits is None:  # how alike is alike enough, only the speaker knows
                self.is_sure, self.is_several = False, bool(self.count)

    def _landmarks(self) -> Sequence[int]:
        return self.talk.focus if self.context.landmarks is None else self.context.landmarks

    def _place(self) -> None:
        phrase, rows, options = self.phrase, self.talk.rows, self.context.options
        places = {part.kind for part in phrase.all(*PLACES, "option")}
        if phrase.all(*ORDERS, "first"):
            places -= {"nth", "last"}  # those count along the order
        is_counting = bool(places) and places <= {"nth", "last", "option"}
        if is_counting and options and (chosen := counted(options, phrase)):
            self._keep(chosen)
        elif rows is None:
            if self.fits is None and (places or phrase.all(*MOVES)):
                self.is_sure, self.is_several = False, False
                self._lean(self.talk.focus, self.settings.fresh)
        elif is_counting:
            among = self.slots if self.is_scoped else self.situation.on_screen
            if self.fits is None and not self.is_scoped:
                self._keep(s for s in counted(sum(rows, []), phrase) if s is not None)
            else:
                self._keep(counted(self._fitting(among, self.settings.least_fit), phrase))
        elif places:
            self._at_place(rows)
        for move in phrase.all(*MOVES) if rows else ():
            self._keep(neighbours(rows or [], self._landmarks(), move))

    def _at_place(self, rows: list[list[int | None]]) -> None:
        """If nothing there fits, "the red one on the left" is the leftmost of the red ones."""
        fitting = set(self._fitting(self.slots, self.settings.least_fit))
        there = placed(rows, self.phrase)
        if fitting.isdisjoint(there) and (self.fits is not None or self.is_scoped):
            there = placed([[s for s in row if s in fitting] for row in rows], self.phrase)
            self.is_sure &= self.fits is None
        self._keep(there)

    def _compare(self) -> None:
        for part in self.phrase.all(*CONDITIONS):
            measure = self.situation.measure(part)
            met = meeting(part, measure, self._landmarks()) if measure else None
            self.is_sure &= met is not None and not (measure and measure.is_guess)
            if met is not None:
                allowed = set(met)
                self.slots = [slot for slot in self.slots if slot in allowed]
                self.is_several |= self.fits is None and not self.phrase.all("nth", *ORDERS)

    def _group(self) -> list[int]:
        """All that fit. Those that have left the screen count only if none on it does."""
        shown = set(self.situation.on_screen)
        near = self.slots if self.is_scoped else [slot for slot in self.slots if slot in shown]
        is_described = self.fits is not None
        found = self._fitting(near) or (self._fitting(self.slots) if is_described else [])
        if self.fits is not None:
            chances = expit(self.fits[near])
            self.is_sure &= bool((abs(chances - 0.5) >= self.settings.clear_fit).all())
            if not found and not self.is_several and chances.sum() >= self.settings.present:
                found = [near[int(chances.argmax())]]
        return found

    def _several(self) -> Selected:
        found = self._group()
        if self.count and found and len(found) != self.count:
            logits = self._logits()
            pool = found if len(found) > self.count or self.fits is None else self.slots
            found = sorted(pool, key=lambda slot: -logits[slot])[: self.count]
            self.is_sure &= len(found) == self.count and bool(self.phrase.all(*PLACES))
        return self._whole(found)

    def _whole(self, slots: list[int]) -> Selected:
        beliefs = np.zeros(len(self.leanings))
        if self.fits is not None and not slots:
            beliefs = expit(self.fits)
        beliefs[slots] = 1
        return Selected(slots, self.is_sure, beliefs)

    def _logits(self) -> Array:
        logits = self.leanings + (0 if self.fits is None else self.fits)
        if not self.is_scoped:
            logits[self.situation.on_screen] += self.settings.shown
            asked = self.talk.offer.is_question
            logits[self.talk.fresh_set] += self.settings.offered if asked else self.settings.fresh
        return logits

    def _one(self) -> Selected:
        least = self.settings.least_fit if self.is_scoped else self.settings.present
        if not self.slots or (self.fits is not None and expit(self.fits[self.slots]).sum() < least):
            return self._whole([])
        beliefs = np.zeros(len(self.leanings))
        beliefs[self.slots] = softmax(self._logits()[self.slots])
        best = int(beliefs.argmax())
        self.is_sure &= bool(beliefs[best] >= self.settings.sure)
        if self.fits is not None and not (self.is_scoped or self.leanings[best]):
            self.is_sure &= bool(expit(self.fits[best]) >= 0.5)
        return Selected([best], self.is_sure, beliefs)

    def _first(self) -> Selected | None:
        records, allowed = self.talk.records, set(self.slots)
        known = self._fitting([slot for slot in records if slot in allowed], self.settings.present)
        recalled = self.situation.recalling(self.phrase.words("earlier", "first"))
        known.sort(key=lambda slot: (not records[slot].alone, not recalled[slot]))
        return self._whole(known[: self.count or 1]) if known else None

    def _order(self) -> Selected | None:
        """None where no field says what the order is."""
        part, talk = self.phrase.all(*ORDERS)[0], self.talk
        if not (measure := self.situation.measure(part)):
            self.is_sure = False
            return None
        is_sure, group = self.is_sure, self._group()
        if not self.is_scoped:
            # "The cheaper one" is one of two that were talked of, and "the cheapest" need not be.
            words = words_of(part.text)
            is_of_two = any(word.endswith("er") or word in _COMPARING for word in words)
            lately = talk.fresh_set if is_of_two or talk.offer.is_question else []
            lately = lately or (talk.latest(2) if is_of_two and len(group) > 2 else [])
            if len(near := [slot for slot in group if slot in lately]) > 1:
                group = near
        ties = in_order(part, measure, group)
        ranked = [slot for tie in ties for slot in tie]
        if self.phrase.all("nth"):
            found = counted(ranked, self.phrase)
        else:
            found = ranked[: self.count or (len(ties[0]) if ties and self.is_several else 1)]
        tied = [slot for tie in ties if not set(tie).isdisjoint(found) for slot in tie]
        is_clear = self.fits is None or all(expit(self.fits[found]) > 0.5 + self.settings.clear_fit)
        self.is_sure = is_sure and is_clear and len(tied) == len(found) and not measure.is_guess
        return self._whole(tied)._replace(slots=found)
