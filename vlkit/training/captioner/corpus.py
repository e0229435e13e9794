"""A captioner's training examples: photos with captions, and captions that have no photo."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vlkit.text.cleaning import words_of
from vlkit.vision.regions import Regions

_READ_SIZE = 256


@dataclass(frozen=True)
class Photos:
    """Captions are in memory; features stay on disk until a batch asks for them."""

    captions: Sequence[Sequence[str]]
    read: Callable[[Sequence[int]], Regions]

    def __len__(self) -> int:
        return len(self.captions)

    def sample_embeddings(self, limit: int = 20_000) -> tuple[list[int], Tensor]:
        """Evenly spread photos and their embeddings: enough to fit a linear map, in flat memory."""
        batches = [(rows, regions.embedding) for rows, regions in self.sample(limit)]
        return [row for rows, _ in batches for row in rows], torch.cat([own for _, own in batches])

    def sample(self, limit: int) -> Iterator[tuple[Sequence[int], Regions]]:
        """That many evenly spread photos at most, a batch at a time."""
        chosen = range(0, len(self), -(-len(self) // limit))
        for start in range(0, len(chosen), _READ_SIZE):
            rows = chosen[start : start + _READ_SIZE]
            yield rows, self.read(rows)


@dataclass(frozen=True)
class Corpus:
    """Examples are numbered through the photos, and on through the texts."""

    photos: Photos
    texts: Sequence[Sequence[str]] = ()
    validation: Photos | None = None

    def raw(self, example: int) -> Sequence[str]:
        count = len(self.photos)
        return self.photos.captions[example] if example < count else self.texts[example - count]

    def words(self, example: int) -> list[list[str]]:
        return [words_of(caption) for caption in self.raw(example)]

    def captions(self) -> Iterator[list[str]]:
        return (words for example in range(len(self)) for words in self.words(example))

    def count_words(self) -> tuple[Counter[str], int]:
        """Each word's uses, and the number of captions."""
        counts: Counter[str] = Counter()
        captions = 0
        for words in self.captions():
            counts.update(words)
            captions += 1
        return counts, captions

    def __len__(self) -> int:
        return len(self.photos) + len(self.texts)
