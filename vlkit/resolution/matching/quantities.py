"""Numbers and dates, as apps store them and as people say them."""

import math
import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from dateutil import parser
from price_parser import Price
from text_to_num import alpha2digit

_DIGITS = r"\d(?:[\d.,' \xa0\u202f]*\d)?"
# A number with a currency or a unit, and little else: "$1,299.00", "EUR 45", "28 litres".
_MEASURE = re.compile(rf"(?:[A-Z]{{0,3}}[^\w\s]|[A-Z]{{3}})? ?{_DIGITS} ?\D{{0,12}}")
_NUMBER = re.compile(r"(\d+(?:,\d{3})*(?:\.\d+)?)(k\b)?")
_MONEY = re.compile(r"[$€£¥₹] ?\d[\d,.]*|\d[\d,.]* ?(?:[$€£]|dollars|euros|pounds|bucks|quid)")
_SPOKEN_YEAR = re.compile(r"\b(19|20) (\d\d)\b")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DAY = 86_400


class Quantity(NamedTuple):
    value: float  # for a date, in days
    is_date: bool = False


def date_of(value: str | float) -> datetime | None:
    if isinstance(value, str) and _ISO_DATE.match(value.strip()):
        with suppress(ValueError):
            return datetime.fromisoformat(value.strip()).replace(tzinfo=None)
    return None


def quantity_of(value: str | float) -> Quantity | None:
    """A field's value, if pictures can be put in order by it."""
    if date := date_of(value):
        return Quantity(_in_days(date), is_date=True)
    with suppress(ValueError):
        return Quantity(number) if math.isfinite(number := float(value)) else None
    is_measure = len(text := str(value).strip()) < 40 and _MEASURE.fullmatch(text)
    amount = Price.fromstring(text).amount_float if is_measure else None
    return None if amount is None else Quantity(amount)


def in_digits(text: str) -> str:
    """From "twenty eight litres" to "28 litres"."""
    return _SPOKEN_YEAR.sub(r"\1\2", alpha2digit(text.lower(), "en", 0))


def numbers_in(text: str) -> list[float]:
    found = _NUMBER.findall(in_digits(text))
    return [float(digits[:30].replace(",", "")) * (1000 if k else 1) for digits, k in found]


def price_in(text: str) -> float | None:
    """The amount of money that a text names, if it names just one."""
    amounts = _MONEY.findall(in_digits(text))
    return Price.fromstring(amounts[0]).amount_float if len(amounts) == 1 else None


def period_in(text: str, usual: float) -> tuple[float, float] | None:
    """The first and last moment of "2021" or "may 3rd". With no year, it is in that of `usual`."""
    year = datetime.fromordinal(int(usual)).year
    ends = datetime(year, 1, 1), datetime(year, 12, 31, 23, 59, 59)
    with suppress(ValueError, OverflowError):
        first, last = (
            _in_days(parser.parse(in_digits(text), default=end, fuzzy=True, ignoretz=True))
            for end in ends
        )
        return first, last
    return None


def _in_days(date: datetime) -> float:
    return (date - datetime.min).total_seconds() / _DAY + 1
