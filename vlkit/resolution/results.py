"""What resolving returns."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Status = Literal["resolved", "ambiguous", "no_match"]


class Ranked(NamedTuple):
    image: str
    probability: float  # given that the mention means one of the candidates


@dataclass(frozen=True)
class Resolution:
    turn: int
    start: int
    end: int
    mention: str
    description: str
    status: Status
    referents: list[str]  # several for a plural; the best guess if ambiguous; none for no_match
    ranking: list[Ranked]  # every candidate in play, best first


def as_record(dialogue: str, resolution: Resolution) -> dict[str, Any]:
    """The line that `vlkit resolve` prints."""
    ranking = [{"image": image, "probability": p} for image, p in resolution.ranking]
    return {"dialogue": dialogue, **vars(resolution), "ranking": ranking}
