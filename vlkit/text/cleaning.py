"""Minimal caption cleaning. Stop words and endings stay, or the output would not be English."""

import re
import unicodedata

_SPELLED = str.maketrans({"%": " percent ", "&": " and ", "’": "'"})
_LOOSE_CLITIC = re.compile(r" (?='s\b|n't\b)")  # Flickr8k writes "man 's"
_WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")


def words_of(text: str) -> list[str]:
    """Lower-case words. Punctuation goes, except the mark inside "t-shirt" or "dog's"."""
    text = unicodedata.normalize("NFKC", text).lower().translate(_SPELLED)
    return _WORD.findall(_LOOSE_CLITIC.sub("", text))


def as_sentence(words: list[str]) -> str:
    text = " ".join(words)
    return f"{text[:1].upper()}{text[1:]}."
