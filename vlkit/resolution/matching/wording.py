"""What a mention's own words say: how many images, what they rule out, and what they describe."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution.crdg.prompt import normalise
from vlkit.text.cleaning import words_of
from vlkit.text.english import PREPOSITIONS, content_words, plural, singular

_NOT = r"(?:not|except(?: for)?|(?:anything|any one|any) (?:but|except|other than))"
# "Not the red one", perhaps followed by what is meant instead.
_RULED_OUT = re.compile(
    rf"(?:no\W+)?{_NOT} (?!sure\b)(?P<out>.+?)(?:(?:[,;]| but) (?:but )?(?P<instead>.+))?"
)
_OPENS_WITH_NOT = re.compile(rf"(?<!why )\b({_NOT} )$")
# "The one without a hat": image-text models overlook the "without".
_LACKING = re.compile(
    r" (?:(?:and |but )?(?:without|with no)|(?:that|which|who)(?: is not| isn't|'s not| has no)) "
    r"(?P<lacking>[^,.;]+?)(?=$|[,.;]| and | but | with )"
)
_OTHER = re.compile(r"(?:(?:the|that|this|an) ?)?other\b|a different\b")
_NUMBERS = {"both": 2, "pair": 2} | {
    word: number
    for number, name in enumerate("two three four five six seven eight nine".split(), 2)
    for word in (name, str(number))
}
_PLURAL_HEADS = frozenset("ones both others photos pictures pics images".split())
_PLURAL_ALONE = frozenset("they them their those these all rest everything".split())
_QUANTITY = _PLURAL_HEADS | _PLURAL_ALONE | set(_NUMBERS) | {"remaining"}
_MAX_PHRASE = 12  # words; a longer mention is a whole message, and these patterns misread it


def stem_of(word: str) -> str:
    """Four letters are enough to match "choc" or "rectangular", and most typos."""
    return word[:4]


@dataclass(frozen=True)
class Wording:
    text: str
    words: list[str]
    lead: list[str]  # the message's words just before the mention
    trail: list[str]  # and its words and question marks just after
    content: frozenset[str]  # the words that describe, without their endings
    is_question: bool
    is_whole_message: bool
    wanted: str  # what the image shows
    ruled_out: str | None  # names an image that is not meant
    is_other: bool  # not the image that came up last
    is_plural: bool
    shows_several: bool  # one image of several things, such as "the giraffes"
    count: int | None  # of a plural, where the words give it

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(map(stem_of, self.content))

    @cached_property
    def phrases(self) -> frozenset[tuple[str, str]]:
        """The stems that stand side by side."""
        pairs = pairwise(map(stem_of, self.words))
        return frozenset(pair for pair in pairs if self.stems.issuperset(pair))


def read_wording(turn: Turn, mention: Mention, noun: str | None) -> Wording:
    text = " ".join(normalise(turn.words_at(mention)).split())
    words = words_of(text)
    wanted, ruled_out = text, None
    if len(words) <= _MAX_PHRASE and (negated := _RULED_OUT.fullmatch(text)):
        wanted, ruled_out = negated["instead"] or "", negated["out"]

    own = words_of(wanted)
    head = own[: next((i for i, w in enumerate(own) if i and w in PREPOSITIONS), len(own))]
    content = {singular(word) for word in content_words(wanted) if word not in _QUANTITY} - {noun}
    names_many = any(word != noun and singular(word) == noun for word in head)
    # "The two cats" may well be one photo, so a number or a pronoun counts only on its own.
    is_plural = (
        len(own) <= _MAX_PHRASE
        and "one" not in head
        and bool(names_many or _PLURAL_HEADS & set(head) or (_QUANTITY & set(head) and not content))
    )
    return Wording(
        text=text,
        words=words,
        lead=words_of(turn.text[max(0, mention.start - 60) : mention.start])[-4:],
        trail=re.findall(r"\w+|\?", turn.text[mention.end : mention.end + 40].lower()),
        content=frozenset(content),
        is_question="?" in turn.text[mention.end - 1 : mention.end + 20],
        is_whole_message=mention.end - mention.start == len(turn.text),
        wanted=wanted,
        ruled_out=ruled_out,
        is_other=bool(_OTHER.match(wanted)),
        is_plural=is_plural,
        shows_several=not is_plural
        and bool(content & {singular(w) for w in head[-1:]} - set(head)),
        count=next((_NUMBERS[word] for word in head if word in _NUMBERS), None),
    )


def wording_of(text: str, noun: str | None) -> Wording:
    return read_wording(Turn(text=text), Mention(start=0, end=len(text)), noun)


def negation_before(text: str, start: int) -> int:
    """The length of the "not " of "no, not the red one". That of "why not" is none."""
    found = _OPENS_WITH_NOT.search(normalise(text[max(0, start - 40) : start]))
    return len(found[1]) if found else 0


def with_negation(turn: Turn, mention: Mention) -> Mention:
    return Mention(start=mention.start - negation_before(turn.text, mention.start), end=mention.end)


def split_lacking(text: str) -> tuple[str, str | None]:
    """What the image shows, and what it is said to lack."""
    if found := _LACKING.search(text):
        return text[: found.start()] + text[found.end() :], found["lacking"]
    return text, None


def with_noun(text: str, noun: str | None) -> str:
    """Turn "the white one" into "the white dog"."""
    words = text.split()
    for index, word in enumerate(words):
        if noun is None or noun in words[: index + 1] or (index and word in PREPOSITIONS):
            break
        if index and word.rstrip(",.;?!") in ("one", "ones"):
            named = plural(noun) if "ones" in word else noun
            words[index] = named + word.removeprefix("one").removeprefix("s")
            break
    return " ".join(words)
