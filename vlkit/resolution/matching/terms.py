"""The words by which a phrase is looked up in pictures' fields, and in what was said of them."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from rapidfuzz import fuzz, process

from vlkit.resolution.matching.quantities import date_of, in_digits
from vlkit.text.english import content_words, numberless

_TERM = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+(?:'[^\W\d_]+)?")
_ORDINAL_END = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|(?<=\d),(?=\d{3})|(?<=\d)\.0+\b")
_ONE = re.compile(r"(?<!ty[ -])\bones?\b")  # "the red one" has no number in it
# These say what sort of fact is meant, and no field holds them.
_LABELS = frozenset(
    numberless([word])
    for word in """photos pictures pics images shots things items pairs called named titled taken
    dollars bucks euros pounds quid costs priced coloured colored colour color""".split()
)
_MONTHS = "january february march april may june july august september october november december"
_SHORTEST_MISSPELT, _LIKENESS = 5, 80


@lru_cache(maxsize=4096)
def terms_of(text: str) -> frozenset[str]:
    text = _ORDINAL_END.sub("", in_digits(_ONE.sub(" ", text.lower().replace("’", "'"))))
    words = (word for word in _TERM.findall(text.replace("grey", "gray")) if content_words(word))
    return frozenset(numberless([word]) for word in words) - _LABELS


def terms_of_fields(fields: Mapping[str, str | float]) -> frozenset[str]:
    def spoken(key: str, value: str | float) -> str:
        if date := date_of(value):
            return f"{_MONTHS.split()[date.month - 1]}, {date.day}, {date.year}"
        return value if isinstance(value, str) else f"{value:.10g} {key}"

    return frozenset().union(*(terms_of(spoken(*field)) for field in fields.items()))


def spelt_as(term: str, known: Collection[str]) -> str:
    """The known term that a misspelt one stands for, or else the term itself."""
    if term in known or len(term) < _SHORTEST_MISSPELT or not term.isalpha():
        return term
    alike = sorted(own for own in known if own[0] == term[0])  # "leather" is no slip for "weather"
    found = process.extractOne(term, alike, scorer=fuzz.ratio, score_cutoff=_LIKENESS)
    return found[0] if found else term
