"""The closed classes of English words that search and matching need to know."""

import re
from collections.abc import Iterable
from itertools import pairwise

lazy import simplemma

from vlkit.text.cleaning import words_of

ARTICLES = frozenset("a an the".split())
DETERMINERS = frozenset(
    "a an the this that these those some any each every my your his her its our their".split()
)
PREPOSITIONS = frozenset(
    """about above across against along alongside amid among around at atop behind below beneath
    beside between by during for from in inside into like near next of off on onto over past
    through to toward towards under underneath up down out upon with within without""".split()
)
CONJUNCTIONS = frozenset("and or but as while if so than then who which whose where when".split())
AUXILIARIES = frozenset(
    "am is are was were be been being has have had do does did can will".split()
)
PRONOUNS = frozenset("i you he she it we they me him us them there".split())
COLOURS = frozenset(
    "black white red green blue yellow orange purple pink brown gray grey tan silver gold".split()
)

FUNCTION_WORDS = DETERMINERS | PREPOSITIONS | CONJUNCTIONS | AUXILIARIES | PRONOUNS

# A sentence that stops on one of these has stopped mid-phrase.
DANGLING = (
    DETERMINERS | PREPOSITIONS | CONJUNCTIONS | AUXILIARIES | {"very", "several", "he", "she"}
) - {"her", "up", "down", "out", "inside"}

# Those that cannot end a sentence at all. The others can: "a watering can", "with trees behind".
NEVER_LAST = DANGLING - set(
    "can will above below behind beneath underneath alongside on off by past over across".split()
)

# Words that point at an image without saying anything of it.
POINTING = frozenset(
    """one ones other others another same both all photo picture pic image it's that's itself
    theirs either neither""".split()
)
CHAT = frozenset(
    """yes yeah yep yup ok okay oh ah hmm no nope not don't dont i'm i've he's she's they're there's
    got also again too still now just please""".split()
)
_EMPTY = FUNCTION_WORDS | POINTING | CHAT

_IRREGULAR = dict(
    pair.split(":")
    for pair in """men:man women:woman children:child people:person feet:foot teeth:tooth
    geese:goose mice:mouse oxen:ox cacti:cactus fungi:fungus""".split()
)
_NUMBER, _STEM_ENDS = (
    re.compile(r"(?<=\w)(?:(ie?s?|ys?)|(ves?|fe?s?)|(s*e?s?))$"),
    ("", "i", "f", ""),
)


def content_words(text: str) -> list[str]:
    return [word for word in words_of(text) if word not in _EMPTY]


def head_noun(topic: str) -> str | None:
    """From "mobile phones" or "photos of dogs" to "phone" or "dog"."""
    words = content_words(topic.partition(" with ")[0].partition(" in ")[0])
    return singular(words[-1]) if words else None


def singular(noun: str) -> str:
    """Only a word in -s is looked up, or "painting" would become "paint"."""
    if not noun.endswith("s"):
        return noun
    is_known = simplemma.is_known(noun, "en")
    return simplemma.lemmatize(noun, "en").lower() if is_known else noun.removesuffix("s")


def plural(noun: str) -> str:
    """A noun such as "jeans", for which the dictionary has none, stays as it is."""
    forms = (f"{noun[:-1]}ies", f"{noun[:-2]}ves", f"{noun}s", f"{noun}es")
    known = (form for form in forms if simplemma.is_known(form, "en") and singular(form) == noun)
    return next(known, noun if noun.endswith("s") else f"{noun}s")


def is_broken(caption: str, endings: frozenset[str] = NEVER_LAST) -> bool:
    """It stops on one of the `endings`, stutters, or repeats a pair of words with a meaning."""
    words = words_of(caption)
    pairs = [p for p in pairwise(words) if set(p) - FUNCTION_WORDS - COLOURS]
    stutters = any(first == second for first, second in pairwise(words))
    return not words or words[-1] in endings or stutters or len(set(pairs)) < len(pairs)


def put_in(name: str, phrases: Iterable[str], caption: str) -> str:
    """The name in the place of the first of the phrases that the caption holds, if it holds any."""
    article = "an " if name[0].lower() in "aeiou" else "a "
    for phrase in phrases:
        if found := re.search(rf"\b(an? )?{re.escape(phrase)}(?=s?\b)", caption, re.IGNORECASE):
            if phrase == name:
                break
            return (
                caption[: found.start()] + article * bool(found[1]) + name + caption[found.end() :]
            )
    return caption


def holds_phrase(words: list[str], phrase: str) -> bool:
    """Whether it stands among the words, singular or plural."""
    return f" {numberless(words_of(phrase))} " in f" {numberless(words)} "


def numberless(words: list[str]) -> str:
    """A key that is the same for "pie" and "pies", "leaf" and "leaves". It is not English."""
    singulars = (_IRREGULAR.get(word, word).removesuffix("'s") for word in words)
    return " ".join(_NUMBER.sub(lambda end: _STEM_ENDS[end.lastindex or 0], w) for w in singulars)
