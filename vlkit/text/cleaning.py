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


def as_sentence(text: str) -> str:
    """With a capital, and a full stop unless it has a mark of its own."""
    text = text.rstrip(",;: ")
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")


def as_phrase(sentence: str) -> str:
    """Without what `as_sentence` adds, so that a name is spelt alike wherever it stands."""
    text = " ".join(sentence.split()).rstrip(". ")
    return text[:1].lower() + text[1:]
