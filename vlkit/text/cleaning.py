"""Minimal caption cleaning. Stop words and endings stay, or the output would not be English."""

import unicodedata
from collections.abc import Container

import regex

_SPELLED = str.maketrans({"%": " percent ", "&": " and ", "’": "'"})
_LOOSE_CLITIC = regex.compile(r" (?='s\b|n't\b)")  # Flickr8k writes "man 's"
_LOOSE_MARK = regex.compile(r" (?=[,;:!?])")
_HAS_ENDED = regex.compile(r"\p{Sentence_Terminal}[\p{Pf}\"')]*$")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['-][\p{L}\p{M}\p{N}]+)*")


def words_of(text: str) -> list[str]:
    """Lower-case words. Punctuation goes, except the mark inside "t-shirt" or "dog's"."""
    text = unicodedata.normalize("NFKC", text).lower().translate(_SPELLED)
    return _WORD.findall(_LOOSE_CLITIC.sub("", text))


def as_sentence(text: str) -> str:
    """With a capital, unless it opens like "iPhone", and a full stop, unless it has a mark."""
    text = text.rstrip(",;: ")
    text = text if _has_inner_capital(text) else text[:1].upper() + text[1:]
    return text if _HAS_ENDED.search(text) else f"{text}."


def as_phrase(sentence: str, proper: Container[str] = ()) -> str:
    """Without what `as_sentence` adds, so that a word is spelt alike wherever it stands."""
    text = _LOOSE_MARK.sub("", _LOOSE_CLITIC.sub("", " ".join(sentence.split()))).rstrip(". ")
    keeps_case = _has_inner_capital(text) or text.partition(" ")[0] in proper
    return text if keeps_case else text[:1].lower() + text[1:]


def _has_inner_capital(text: str) -> bool:
    return any(letter.isupper() for letter in text.partition(" ")[0][1:])
