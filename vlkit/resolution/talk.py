"""What is on the screen, and which pictures have been talked of."""

from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

from vlkit.data.dialogue import Turn
from vlkit.resolution.arrays import Flags
from vlkit.resolution.matching.candidates import Candidates
from vlkit.resolution.matching.quantities import price_in
from vlkit.resolution.matching.terms import terms_of
from vlkit.resolution.requests.places import Rows, in_reading_order
from vlkit.resolution.requests.request import Request

REMARK = 200  # characters from the start of a mention, in which a message is still about it
_RECENT, _REMARKS = 6, 12
_FEW = 3  # what is said of more pictures than this says little of each
_FRESH = 2  # turns


class Record(NamedTuple):
    """Of one picture."""

    turn: int  # when it last came up
    alone: bool  # it has come up on its own, and not only among others
    remarks: tuple[frozenset[str], ...]  # the terms of the latest things said of it
    description: str
    price: float | None


class Offer(NamedTuple):
    """The pictures that a turn named, from which a reply may choose."""

    answers: tuple[list[int], ...] = ()
    is_question: bool = False
    is_choice: bool = False  # it has an "or"
    shows: bool = False  # it changed the screen
    requests: Sequence[Request] = ()  # where the app named them, these tell their order in the text

    @property
    def slots(self) -> list[int]:
        return in_reading_order(self.answers)


class Talk:
    def __init__(self) -> None:
        self.turn = -1
        self.has_screen = False  # the app has said what it shows, or what a turn is about
        self.rows: Rows | None = None
        self.seen: frozenset[int] = frozenset()
        self.arrived: list[int] = []  # the pictures that came last, in the middle of the chat
        self.is_arrival_news = False  # no mention has come since
        self.recent: deque[list[int]] = deque(maxlen=_RECENT)  # answers, newest first
        self.answered = 0  # the turn of the newest
        self.records: dict[int, Record] = {}  # in the order that they first came up
        self.offer = self.own_offer = Offer()  # the last turn's, and this one's

    def copy(self) -> Self:
        twin = copy(self)
        twin.recent, twin.records = self.recent.copy(), self.records.copy()
        return twin

    def begin(self, turn: Turn, candidates: Candidates) -> None:
        self.turn, self.has_screen = self.turn + 1, self.has_screen or turn.tells_of_screen
        offer = Offer((), "?" in turn.text, "or" in turn.text.lower().split(), bool(turn.shown))
        self.offer, self.own_offer = self.own_offer, offer
        if turn.shown is not None:
            rows = [[n if n is None else candidates.slot_of(n) for n in own] for own in turn.shown]
            shown = in_reading_order(rows)
            new = [] if self.rows is None else [slot for slot in shown if slot not in self.seen]
            if new or self.rows is None:
                self.arrived, self.is_arrival_news = new, bool(new)
            if len(shown) == 1:
                self.note(shown)
            self.rows, self.seen = rows, self.seen.union(shown)
        if turn.about:
            self.seen = self.seen.union(map(candidates.slot_of, turn.about))

    def arrive(self, slots: list[int]) -> None:
        if self.turn >= 0 and self.rows is None:
            self.arrived, self.is_arrival_news = slots, True

    def in_play(self, turn: Turn, candidates: Candidates) -> Flags:
        """Once there is a screen, a picture is a candidate from when it is first shown."""
        flags = candidates.in_play(turn.candidates)
        if self.rows is not None:
            flags &= candidates.flags(self.seen)
        return flags

    def note(self, slots: list[int], remark: str | None = None, description: str = "") -> None:
        """Take an answer in, with what was said of its pictures if it was sure."""
        self.recent.appendleft(slots)
        # "Added. Here are two more" is about an old picture, and the new ones are still news.
        self.is_arrival_news &= self.own_offer.shows and set(slots).isdisjoint(self.arrived)
        self.answered = self.turn
        self.own_offer = self.own_offer._replace(answers=(*self.own_offer.answers[-8:], slots))
        if remark is None or len(slots) > _FEW:
            return
        is_alone, remark = len(slots) == 1, remark[:REMARK]
        price = price_in(remark) if is_alone else None
        for slot in slots:
            old = self.records.get(slot, Record(0, False, (), "", None))
            self.records[slot] = Record(
                self.turn,
                old.alone or is_alone,
                (*old.remarks, terms_of(remark))[-_REMARKS:],
                description if description and is_alone else old.description,
                old.price if price is None else price,
            )

    @property
    def focus(self) -> list[int]:
        """The latest answer that had pictures."""
        return next(filter(None, self.recent), [])

    @property
    def fresh_set(self) -> list[int]:
        """The several pictures that have only just been named, if there are such."""
        if self.is_arrival_news:
            return []
        if len(self.offer.slots) > 1 and not self.own_offer.answers:
            return self.offer.slots
        is_fresh = self.turn - self.answered <= _FRESH and self.recent and len(self.recent[0]) > 1
        return self.recent[0] if is_fresh else []

    def latest(self, count: int) -> list[int]:
        """The latest answer with that many pictures, or as many from the latest answers."""
        lately = in_reading_order(self.recent)
        return next((slots for slots in self.recent if len(slots) == count), lately[:count])

    def remarks_on(self, slot: int) -> frozenset[str]:
        record = self.records.get(slot)
        return frozenset().union(*record.remarks) if record else frozenset()
