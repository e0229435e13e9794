"""Which model reads a turn, and how the mentions of the two are put together.

The CRDG is the better at following look-alikes through a long chat, and the request reader at
places, fields, exclusions and replies. Once there is a screen, the reader works alone.
"""

from collections.abc import Sequence

from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution.crdg.describer import Describer
from vlkit.resolution.history import Said
from vlkit.resolution.requests.reader import Reader
from vlkit.resolution.requests.request import Request


def read_turns(
    turns: Sequence[Turn], before: str, has_screen: bool, crdg: Describer, reader: Reader | None
) -> list[Said]:
    """`before` is the text of the turn before these."""
    screen_from = next((at for at, turn in enumerate(turns) if turn.tells_of_screen), len(turns))
    described = len(turns) if reader is None else 0 if has_screen else screen_from
    found = [*crdg.read(turns[:described]), *map(_unlabelled, turns[described:])]
    events = []
    for at, (given, turn) in enumerate(zip(turns, found, strict=True)):
        is_marked = given.mentions is not None
        is_read = reader and (at >= described or not is_marked)
        requests = reader.read(turn.text, before) if reader and is_read else []
        if turn.about is not None:
            mentions = _about(turn) if not is_marked else turn.mentions
        else:
            mentions = turn.mentions if is_marked else _joined(turn.mentions or [], requests)
        events.append(Said(turn=turn.model_copy(update={"mentions": mentions}), requests=requests))
        before = turn.text
    return events


def _unlabelled(turn: Turn) -> Turn:
    spans = [Mention(start=m.start, end=m.end, silent=m.silent) for m in turn.mentions or []]
    return turn.model_copy(update={"mentions": sorted(spans, key=lambda m: (m.start, m.end))})


def _about(turn: Turn) -> list[Mention]:
    start, end = len(turn.text) - len(turn.text.lstrip()), len(turn.text.rstrip())
    return [Mention(start=start, end=end)] if turn.about and start < end else []


def _joined(described: list[Mention], requests: Sequence[Request]) -> list[Mention]:
    """Where the CRDG found mentions, only a request that surely says more takes their place."""
    taking = [own for own in requests if not described or _says_more(own)]
    kept = [mention for mention in described if not any(own.overlaps(mention) for own in taking)]
    new = [Mention(start=start, end=end) for start, end in (request.span for request in taking)]
    return sorted([*kept, *new], key=lambda mention: (mention.start, mention.end))


def _says_more(request: Request) -> bool:
    is_yes = request.pick is not None and request.pick.role == "yes"
    return request.is_sure and not (request.is_plain or is_yes)
