"""A corpus's captions as word ids: encoded once, and packed tightly."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vlkit.text.vocabulary import PAD, Vocabulary, pad
from vlkit.training.captioner.corpus import Corpus


class CaptionBatch(NamedTuple):
    ids: Tensor  # (captions, words), padded, with neither start nor end
    images: Tensor  # (captions,): which image of the batch each describes

    @classmethod
    def of(cls, captions: Sequence[list[int]], images: Sequence[int]) -> Self:
        return cls(pad(captions), torch.tensor(images))

    def distinct_words(self) -> Tensor:
        """The ids with each caption's repeats turned into padding."""
        ids = self.ids.sort(dim=1).values
        return ids.masked_fill(ids.diff(dim=1, prepend=ids[:, :1] - 1) == 0, PAD)


class CaptionIds:
    def __init__(self, corpus: Corpus, vocabulary: Vocabulary, max_words: int) -> None:
        ids, word_starts, caption_starts = array("i"), array("q", [0]), array("q", [0])
        for example in range(len(corpus)):
            for words in corpus.words(example):
                ids.extend(vocabulary.encode(words[:max_words]))
                word_starts.append(len(ids))
            caption_starts.append(len(word_starts) - 1)
        self._ids, self._word_starts = np.array(ids), np.array(word_starts)
        self._caption_starts = np.array(caption_starts)

    def batch(self, examples: Sequence[int]) -> CaptionBatch:
        own = [np.arange(*self._caption_starts[example : example + 2]) for example in examples]
        captions = np.concatenate(own)
        starts, ends = self._word_starts[captions, None], self._word_starts[captions + 1, None]
        places = starts + np.arange((ends - starts).max())
        ids = np.where(places < ends, self._ids.take(places, mode="clip"), PAD)
        images = np.repeat(np.arange(len(own)), [len(rows) for rows in own])
        return CaptionBatch(torch.from_numpy(ids).long(), torch.from_numpy(images))
