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
        chosen = list(range(0, len(self), -(-len(self) // limit)))
        batches = (
            chosen[start : start + _READ_SIZE] for start in range(0, len(chosen), _READ_SIZE)
        )
        return chosen, torch.cat([self.read(batch).embedding for batch in batches])


@dataclass(frozen=True)
class Corpus:
    """Examples are numbered through the photos, and on through the texts."""

    photos: Photos
    texts: Sequence[Sequence[str]] = ()
    validation: Photos | None = None

    def words(self, example: int) -> list[list[str]]:
        count = len(self.photos)
        own = self.photos.captions[example] if example < count else self.texts[example - count]
        return [words_of(caption) for caption in own]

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
