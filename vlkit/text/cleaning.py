"""Minimal caption cleaning. Stop words and endings stay, or the output would not be English."""

import unicodedata

import regex

_SPELLED = str.maketrans({"%": " percent ", "&": " and ", "’": "'"})
_LOOSE_CLITIC = regex.compile(r" (?='s\b|n't\b)")  # Flickr8k writes "man 's"
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['-][\p{L}\p{M}\p{N}]+)*")


def words_of(text: str) -> list[str]:
    """Lower-case words. Punctuation goes, except the mark inside "t-shirt" or "dog's"."""
    text = unicodedata.normalize("NFKC", text).lower().translate(_SPELLED)
    return _WORD.findall(_LOOSE_CLITIC.sub("", text))


def as_sentence(words: list[str]) -> str:
    text = " ".join(words)
    return f"{text[:1].upper()}{text[1:]}."
