"""From a turn's phrases to its requests."""

from collections.abc import Sequence
from itertools import zip_longest

from vlkit.resolution.matching.wording import negation_before
from vlkit.resolution.requests.request import Phrase, Request

_PICKS = ("one", "many", "yes")


def requests_of(text: str, phrases: Sequence[Phrase]) -> list[Request]:
    """A qualifier goes with the pick before it, or else with the first."""
    phrases = [own for own, then in zip_longest(phrases, phrases[1:]) if not _only_leads(own, then)]
    groups = {at: list[Phrase]() for at, own in enumerate(phrases) if own.role in _PICKS}
    if not groups:
        return [_alone(text, phrase) for phrase in phrases]
    latest = min(groups)
    for at, phrase in enumerate(phrases):
        if at in groups:
            latest = at
        else:
            groups[latest].append(phrase)
    return [Request(pick=phrases[at], qualifiers=own) for at, own in groups.items()]


def _only_leads(phrase: Phrase, following: Phrase | None) -> bool:
    """In "what have you got under $30", "what" is not every picture."""
    is_empty = phrase.role in ("one", "many") and not phrase.parts
    return is_empty and following is not None and following.role in ("one", "many")


def _alone(text: str, phrase: Phrase) -> Request:
    """With nothing to be taken out of, only "not the cat" excludes. "Bin the cat" is about it."""
    if phrase.role in ("drop", "drops") and (size := negation_before(text, phrase.start)):
        widened = phrase.model_copy(update={"start": phrase.start - size})
        return Request(pick=None, qualifiers=[widened])
    return Request(pick=phrase.model_copy(update={"role": "many" if phrase.is_several else "one"}))
