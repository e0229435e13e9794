"""Penn Treebank tokens without Java, as pycocoevalcap keeps them: lower case, no punctuation."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

_PLAIN_FORMS = str.maketrans({"’": "'", "‘": "'", "\u00ad": None})
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|st|jr|sr|mt|ft|vs|etc|inc|co|corp|ltd|ave|blvd|rd|dept|bros|prof|lt|sgt|gen"
    "|jan|feb|aug|sept|oct|nov|dec"
)
_ALNUM = r"[^\W_]"
_TOKEN = re.compile(
    rf"""
      (?:{_ABBREVIATIONS})\.(?!{_ALNUM})
    | [a-z](?:\.[a-z])+\.?(?!{_ALNUM})            # u.s., a.m.
    | (?-i:[A-Z])\.$                              # an initial
    | [a-z]+(?:\.[a-z][a-z0-9]*)+                 # a domain, or a lost space after a full stop
    | \d*(?:[.,:]\d+)+(?:-{_ALNUM}+)*             # 3.5, 1,000, 10:30
    | {_ALNUM}+?(?=n't(?!{_ALNUM})) | n't(?!{_ALNUM})
    | '(?:s|m|d|re|ve|ll|em|\d0s)(?!{_ALNUM}) | 'n' | 'n(?!{_ALNUM})
    | [dlo]'{_ALNUM}{{2,}}                        # o'clock
    | (?-i:[A-Z]+(?:[&+][A-Z]+)+)                 # AT&T
    | [\#@][a-z]+
    | {_ALNUM}+(?:[-_/]{_ALNUM}+)*
    | [?!]{{2,}}
    | [^\w\s.,;:?!'"`\-–—…“”]
    """,
    re.VERBOSE | re.IGNORECASE,
)
_RESPELLED = {
    "cannot": ("can", "not"),
    "gonna": ("gon", "na"),
    "wanna": ("wan", "na"),
    "gotta": ("got", "ta"),
    # pycocoevalcap means to drop these, but looks for them in upper case after lowering.
    "(": ("-lrb-",),
    ")": ("-rrb-",),
    "[": ("-lsb-",),
    "]": ("-rsb-",),
    "{": ("-lcb-",),
    "}": ("-rcb-",),
}


def tokenize(caption: str) -> list[str]:
    return [token for chunk in caption.split() for token in _split(chunk)]


def is_tokenized(captions: Sequence[str]) -> bool:
    """True for a tokeniser's own output, which a second pass could only disturb."""
    changed = (caption for caption in captions if tokenize(caption) != caption.split())
    return next(islice(changed, len(captions) // 1000, None), None) is None


@lru_cache(maxsize=1 << 16)
def _split(chunk: str) -> tuple[str, ...]:
    plain = chunk.translate(_PLAIN_FORMS).replace("&amp;", "&")
    tokens = map(str.lower, _TOKEN.findall(plain))
    return tuple(part for token in tokens for part in _RESPELLED.get(token, (token,)))
