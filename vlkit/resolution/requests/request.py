"""What a turn asks for. recipes/reader/MARKUP.md explains each role and part, with examples."""

from typing import Literal, get_args

from vlkit.data.dialogue import Mention
from vlkit.settings import Settings

Role = Literal["one", "many", "yes", "drop", "drops", "ref", "among"]
Place = Literal["top", "bottom", "left", "right", "middle", "nth", "last", "row", "column"]
Move = Literal["above", "below", "before", "after", "beside"]
Order = Literal["min", "max"]
Condition = Literal["lt", "le", "gt", "ge", "near"]
Recall = Literal["it", "other", "option", "earlier", "first", "gone", "new"]
Kind = Literal["is", "count", "like", Recall, Place, Move, Order, Condition]
Dimension = Literal[
    "other",
    "price",
    "date",
    "rating",
    "popularity",
    "size",
    "weight",
    "duration",
    "distance",
    "age",
    "stock",
]
# A reader's outputs come in these orders.
ROLES, KINDS, DIMENSIONS = map(get_args, (Role, Kind, Dimension), strict=True)
PLACES, MOVES, ORDERS, CONDITIONS = map(get_args, (Place, Move, Order, Condition), strict=True)


class Part(Settings):
    kind: Kind
    text: str
    dimension: Dimension = "other"  # of an order or a condition


class Phrase(Settings):
    role: Role
    start: int
    end: int
    parts: list[Part] = []
    sureness: float = 1.0  # the reader's, of its role and its least certain part

    def all(self, *kinds: str) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    def words(self, *kinds: str) -> str:
        return " ".join(part.text for part in self.all(*kinds))

    @property
    def is_several(self) -> bool:
        return self.role in ("many", "drops", "among") or bool(self.all("count"))


class Request(Settings):
    """One mention: a phrase that picks pictures, with those that qualify it."""

    pick: Phrase | None  # None where pictures are only turned down
    qualifiers: list[Phrase] = []

    def having(self, *roles: str) -> list[Phrase]:
        return [phrase for phrase in self.qualifiers if phrase.role in roles]

    @property
    def span(self) -> tuple[int, int]:
        phrases = [*filter(None, [self.pick]), *self.qualifiers]
        return min(own.start for own in phrases), max(own.end for own in phrases)

    @property
    def is_sure(self) -> bool:
        return all(own.sureness > 0.5 for own in [self.pick, *self.qualifiers] if own)

    def overlaps(self, mention: Mention) -> bool:
        start, end = self.span
        return start < mention.end and mention.start < end

    @property
    def is_plain(self) -> bool:
        """It is one picture by its looks or by a pronoun, or it only turns one down."""
        if self.pick is None:
            return len(self.qualifiers) == 1
        kinds = {part.kind for part in self.pick.parts}
        is_one = self.pick.role == "one" and not self.qualifiers
        return is_one and ("is" in kinds or kinds <= {"it", "other", "earlier"})
