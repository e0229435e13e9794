"""What captioning returns."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Status = Literal["ok", "uncertain", "blank"]
Box = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the image


class Alternative(NamedTuple):
    caption: str
    score: float


class Explanation(NamedTuple):
    regions: list[Box]  # those that speak most for the caption, strongest first
    relations: list[tuple[Box, Box]]  # the strongest, each from its query to its key


@dataclass(frozen=True)
class Caption:
    caption: str
    score: float  # at most 0, and higher is surer; 0 where no search was needed
    status: Status = "ok"
    image: str | None = None  # the path, if the image came as one
    alternatives: tuple[Alternative, ...] = ()  # the rest of the n-best list
    explanation: Explanation | None = None


@dataclass(frozen=True)
class Failure:
    """Stands in an iterator for an image that could not be read."""

    error: str
    image: str | None = None


def as_record(result: Caption | Failure, prefix: str = "") -> dict[str, Any]:
    """The line that `vlkit caption` prints."""
    if isinstance(result, Failure):
        return {"image": result.image, "error": result.error}
    best, *others = (
        {"caption": prefix + text, "score": round(float(score), 4)}
        for text, score in [(result.caption, result.score), *result.alternatives]
    )
    record = {"image": result.image, **best, "status": result.status}
    return record | ({"alternatives": others} if others else {})
