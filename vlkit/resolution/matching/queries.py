"""From words to the vectors that are matched against images."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vlkit.resolution.arrays import Vector, unit
from vlkit.resolution.config import MemorySettings
from vlkit.resolution.matching.wording import Wording, split_lacking, with_noun
from vlkit.text.cleaning import words_of
from vlkit.text.english import ARTICLES, content_words

Embed = Callable[[Sequence[str]], Vector]

_WORDS_AT_ONCE = 36  # what safely fits a text tower's 64 tokens


@dataclass(frozen=True)
class Queries:
    embed: Embed
    settings: MemorySettings
    noun: str | None  # what kind of thing the images show

    @property
    def neutral(self) -> str:
        return f"a {self.noun or 'photo'}"

    def prefetch(self, described: Iterable[tuple[Wording, str]]) -> None:
        """Embed in one batch what `query` will ask for one text at a time."""
        self.prefetch_meanings(t for own in described if own[0].content for t in self._both(*own))

    def prefetch_meanings(self, texts: Iterable[str]) -> None:
        parts = (part for text in texts if self._describes(text) for part in self._parts(text))
        self.embed([self.neutral, *(piece for part in parts if part for piece in _pieces(part))])

    def plain(self, text: str) -> Vector:
        """A long text is the mean of its pieces, so that none of it is cut."""
        return unit(self.embed(_pieces(text)).mean(axis=0))

    def gist(self, wording: Wording) -> Vector:
        return unit(self.meaning(wording.wanted) - self.plain(self.neutral))

    def query(self, wording: Wording, description: str) -> Vector:
        """The mention and its description together, less each image's pull on any text."""
        neutral, share = self.plain(self.neutral), self.settings.description_share
        if not wording.content:  # a pronoun is evidence for a link, and not for an image
            return np.zeros_like(neutral)
        said, described = map(self.meaning, self._both(wording, description))
        both = share * described + (1 - share) * said
        return (self.settings.scale * (both - self.settings.centring * neutral)).astype(np.float32)

    def _both(self, wording: Wording, description: str) -> tuple[str, str]:
        """A description that only mends articles and commas is not worth embedding."""
        texts = wording.wanted, description
        said, described = (
            [[w for w in words_of(part or "") if w not in ARTICLES] for part in self._parts(text)]
            for text in texts
        )
        return (wording.wanted, wording.wanted) if said == described else texts

    def _describes(self, text: str) -> bool:
        return bool(content_words(text))

    def _parts(self, text: str) -> tuple[str, str | None]:
        shown, lacking = split_lacking(text)
        caption = _as_caption(with_noun(shown, self.noun)) or self.neutral
        return caption, lacking and f"{self.neutral} with {lacking}"

    def meaning(self, text: str) -> Vector:
        if not self._describes(text):
            return self.plain(self.neutral)
        shown, lacking = self._parts(text)
        if lacking is None:
            return self.plain(shown)
        absent = self.plain(lacking) - self.plain(self.neutral)
        return self.plain(shown) - np.float32(self.settings.lacking) * absent


def _as_caption(text: str) -> str | None:
    """From "do you have the white dog" to "a white dog", which is how the backbone knows it."""
    words = text.split()
    first = next((index for index, word in enumerate(words) if content_words(word)), None)
    return None if first is None else " ".join(["a", *words[first:]])


def _pieces(text: str) -> list[str]:
    words = text.split() or [""]
    return [
        " ".join(words[at : at + _WORDS_AT_ONCE]) for at in range(0, len(words), _WORDS_AT_ONCE)
    ]
