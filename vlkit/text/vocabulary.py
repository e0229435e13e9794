"""Words to ids and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import torch

PAD, START, END, UNKNOWN = range(4)
# Cleaning removes angle brackets, so no word can be mistaken for one of these.
_SPECIALS = ("<pad>", "<start>", "<end>", "<unknown>")


def pad(captions: Sequence[list[int]]) -> torch.Tensor:
    longest = max(map(len, captions))
    return torch.tensor([ids + [PAD] * (longest - len(ids)) for ids in captions])


class Vocabulary:
    def __init__(self, words: Iterable[str] = ()) -> None:
        self.words = list(dict.fromkeys([*_SPECIALS, *words]))
        self.ids = {word: index for index, word in enumerate(self.words)}

    def extended(self, counts: Counter[str], min_count: int) -> Self:
        """This vocabulary, followed by the new words that are frequent enough, commonest first."""
        frequent = [word for word, count in counts.items() if count >= min_count]
        return type(self)([*self.words, *sorted(frequent, key=lambda word: (-counts[word], word))])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Sequence[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[index] for index in ids if index > UNKNOWN]
