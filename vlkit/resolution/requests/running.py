"""Running a request: its landmarks, scope and exclusions first, and then the phrase that picks."""

from collections.abc import Sequence

import numpy as np

from vlkit.resolution.requests.places import in_reading_order
from vlkit.resolution.requests.request import CONDITIONS, ORDERS, Part, Phrase, Request
from vlkit.resolution.requests.selection import Context, Selected, Selection
from vlkit.resolution.requests.situation import Situation

_MOST_OPTIONS = 4


def run(request: Request, situation: Situation) -> Selected:
    pick = request.pick or _what_is_left(request, situation)
    if pick.role == "yes":
        return _agreed(situation)
    doubts: list[bool] = []

    def select(phrases: Sequence[Phrase], context: Context) -> list[int]:
        found = [Selection(situation, phrase, context).run() for phrase in phrases]
        # That no picture is black is fine for "not black", but not for "except the bird".
        empty = (p.role != "drops" and not own.slots for p, own in zip(phrases, found, strict=True))
        doubts.extend([*empty, *(not own.is_sure for own in found)])
        return in_reading_order(own.slots for own in found)

    context = Context(options=_options(request, situation))
    if scopes := request.having("among"):
        context = context._replace(among=select(scopes, Context()))
    if landmarks := request.having("ref"):
        context = context._replace(landmarks=select(landmarks, Context()))
    if dropped := request.having("drop", "drops"):
        # "The hoodies but not the red one" is about the red hoodie, whatever else is red.
        widest = Selection(situation, pick.model_copy(update={"role": "many"}), context).run()
        favoured = Context(favoured=widest.slots, options=context.options)
        context = context._replace(left_out=select(dropped, favoured))
    selected = Selection(situation, pick, context).run()
    if not selected.slots and (plainer := _only_described(pick)):
        # "The crib next to the bed" may be no place on the screen, but a picture of just that.
        wider = Context(left_out=context.left_out)
        if (second := Selection(situation, plainer, wider).run()).slots:
            return second._replace(is_sure=False)
    stands_alone = not pick.is_several and pick.all("is") and not (scopes or landmarks)
    return selected._replace(is_sure=selected.is_sure and bool(stands_alone or not any(doubts)))


def _only_described(pick: Phrase) -> Phrase | None:
    """The phrase without the parts that a description is easily mistaken for."""
    parts = pick.all("is", "count", *ORDERS, *CONDITIONS)
    is_plainer = pick.all("is") and len(parts) < len(pick.parts)
    return pick.model_copy(update={"parts": parts}) if is_plainer else None


def _what_is_left(request: Request, situation: Situation) -> Phrase:
    """ "Not the red one" leaves the rest of what was offered, or else some other picture."""
    start, end = request.span
    if situation.talk.fresh_set:
        return Phrase(role="many", start=start, end=end, parts=[Part(kind="it", text="those")])
    return Phrase(role="one", start=start, end=end)


def _agreed(situation: Situation) -> Selected:
    offer = situation.talk.offer
    slots = [slot for slot in offer.slots if situation.in_play[slot]]
    beliefs = situation.candidates.flags(slots).astype(np.float64)
    # "Yes" to "the blue or the grey?" does not say which.
    return Selected(slots, len(slots) == 1 or not offer.is_choice, beliefs)


def _options(request: Request, situation: Situation) -> list[int]:
    """What "the first" counts, if the last turn asked for a choice among a few."""
    offer, phrases = situation.talk.offer, [*filter(None, [request.pick]), *request.qualifiers]
    slots = offer.slots
    is_reply = any(own.all("option") for own in phrases) or (
        offer.is_question
        and any(own.all("nth", "last") for own in phrases)
        and (situation.talk.rows is None or len(slots) < len(situation.on_screen))
    )
    if not (is_reply and 1 < len(slots) <= _MOST_OPTIONS):
        return []
    picks = (own.pick for own in offer.requests if own.pick and own.pick.all("is"))
    named = [Selection(situation, own, Context(among=slots)).run().slots for own in picks]
    return in_reading_order([*(own for own in named if len(own) == 1), slots])
