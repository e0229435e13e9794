"""Orders and conditions on fields: "the cheapest", "under $30", "newer than that one"."""

import operator
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vlkit.resolution.matching.candidates import Candidate
from vlkit.resolution.matching.quantities import numbers_in, period_in
from vlkit.resolution.requests.request import Part
from vlkit.text.english import content_words, numberless

# What apps call each dimension, likeliest first. After "-", it runs the other way.
_KEYS = {
    dimension: keys.split()
    for dimension, keys in {
        "price": "price cost fee rent rate amount fare usd eur gbp salary budget",
        "date": "date created time timestamp posted uploaded published added year built -age",
        "rating": "rating stars score likes votes views",
        "popularity": "likes popularity views sales sold downloads votes reviews shares rating",
        "size": "size area capacity volume sqm sqft litres height length width pixels bytes mb",
        "weight": "weight mass kg grams lbs",
        "duration": "duration minutes hours days nights time length runtime",
        "distance": "distance km miles mileage",
        "age": "age -year -born -built",
        "stock": "stock quantity qty available inventory",
        "other": "",
    }.items()
}
_TESTS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "near": "near"}
_YEARS = 1000  # a larger number in an age is a year
_NEAR = 0.15  # of the number
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Measure(NamedTuple):
    """One field, over the pictures that have it."""

    values: dict[int, float]
    sign: int = 1  # -1 where more of the field is less of what was asked for
    is_date: bool = False
    is_guess: bool = False  # nothing ties the field to the words, but there is no other


def measure_for(
    part: Part, pictures: Mapping[int, Candidate], said_prices: Mapping[int, float]
) -> Measure | None:
    is_date = {key: own.is_date for p in pictures.values() for key, own in p.quantities.items()}
    terms = {key: _words(key) for key in sorted(is_date)}

    def measure(key: str, sign: int = 1, is_guess: bool = False) -> Measure:
        own = ((slot, p.quantities.get(key)) for slot, p in pictures.items())
        values = {slot: q.value for slot, q in own if q and q.is_date == is_date[key]}
        return Measure(values, sign, is_date[key], is_guess)

    shared = Counter({key: len(own & _words(part.text)) for key, own in terms.items()})
    if +shared:
        return measure(shared.most_common(1)[0][0])
    for name in _KEYS[part.dimension]:
        if keys := [key for key, own in terms.items() if own & _words(name)]:
            return measure(min(keys, key=len), -1 if name.startswith("-") else 1)
    if part.dimension == "price" and (said := pictures.keys() & said_prices.keys()):
        return Measure({slot: said_prices[slot] for slot in said})
    if part.dimension in ("date", "age"):
        dates = [key for key in terms if is_date[key]]
        sign = 1 if part.dimension == "date" else -1
        return measure(dates[0], sign, is_guess=len(dates) > 1) if dates else None
    taken = _words(" ".join([*_KEYS["price"], *_KEYS["date"], "id", "sku"]))
    spare = [key for key, own in terms.items() if not (is_date[key] or own & taken)]
    is_vague = part.dimension != "price" and len(spare) == 1
    return measure(spare[0], is_guess=True) if is_vague else None


def _words(text: str) -> set[str]:
    """Of a phrase, or of a key such as "unitCost"."""
    return {numberless([word]) for word in content_words(_CAPITAL.sub(" ", text))}


def in_order(part: Part, measure: Measure, slots: Sequence[int]) -> list[list[int]]:
    """Best first, in groups that tie. Pictures that lack the field are left out."""
    sign, groups = measure.sign * (1 if part.kind == "min" else -1), dict[float, list[int]]()
    for slot in slots:
        if slot in measure.values:
            groups.setdefault(sign * measure.values[slot], []).append(slot)
    return [groups[value] for value in sorted(groups)]


def meeting(part: Part, measure: Measure, yardsticks: Sequence[int]) -> list[int] | None:
    """The pictures that meet a condition. None if there is nothing to compare them with."""
    kind: str = part.kind
    values = measure.values
    if measure.is_date and values:
        bounds = period_in(part.text, max(values.values()))
    else:
        bounds = next(((number, number) for number in numbers_in(part.text)), None)
    if bounds and measure.sign < 0:
        if not (measure.is_date and max(numbers_in(part.text), default=0) > _YEARS):
            return None  # "over 5 years old" would need today's date
        kind = _MIRRORED[kind]
    if bounds is None:
        if not (own := [measure.sign * values[slot] for slot in yardsticks if slot in values]):
            return None
        values = {s: measure.sign * value for s, value in values.items() if s not in yardsticks}
        bounds = min(own), max(own)
    if kind == "near":
        room = 0 if measure.is_date else _NEAR * abs(bounds[1])
        return [s for s, value in values.items() if bounds[0] - room <= value <= bounds[1] + room]
    bound = bounds[0] if kind in ("lt", "ge") else bounds[1]
    return [slot for slot, value in values.items() if _TESTS[kind](value, bound)]
