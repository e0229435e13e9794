"""With no screen, which mentions are run as requests, and which are left to entity memory."""

from vlkit.resolution.matching.terms import terms_of
from vlkit.resolution.matching.wording import Wording, stem_of
from vlkit.resolution.requests.request import CONDITIONS, ORDERS, Part, Phrase, Request
from vlkit.resolution.requests.situation import Situation


def request_from(wording: Wording, start: int, end: int) -> Request:
    """For a mention in which the reader found none, or which it did not read."""
    kind = "is" if wording.content else "other" if wording.is_other else "it"
    parts = [Part(kind=kind, text=wording.wanted)]
    role = "many" if wording.is_plural else "one"
    return Request(pick=Phrase(role=role, start=start, end=end, parts=parts))


def is_for_memory(
    request: Request, wording: Wording, situation: Situation, heard: set[str]
) -> bool:
    """Memory knows pictures by their looks alone. `heard` has the stems that it was given."""
    if (pick := request.pick) is None:
        return wording.ruled_out is not None
    measures = pick.all(*ORDERS, *CONDITIONS)
    if any(map(situation.measure, measures)) or pick.all("option", "new", "first", "like"):
        return False
    if not (request.is_plain or (measures and pick.role == "one")):
        return False
    # A name, a title or a price that some picture goes by: "Luna", "the $45 one".
    unheard = frozenset(t for t in terms_of(pick.words("is")) if stem_of(t) not in heard)
    has_fields = any(situation.candidates.pictures[slot].fields for slot in situation.slots)
    terms = terms_of(pick.words("is")) if has_fields or len(unheard) else unheard
    return not (terms and situation.held(terms).max() >= (0.5 if has_fields else 1))
