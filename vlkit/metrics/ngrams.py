"""N-gram counts as sparse matrices, which BLEU and CIDEr-D share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

MAX_ORDER = 4

Sentence = Sequence[str]


@dataclass(frozen=True)
class Counts:
    """The n-grams of one order."""

    matrix: csr_array  # (sentences, n-grams)
    hashes: NDArray[np.uint64]  # names each column, the same way in every call; sorted


def count_ngrams(sentences: Sequence[Sentence]) -> list[Counts]:
    """Counts for each order from 1 to 4."""
    words = list(chain.from_iterable(sentences))
    codes = {
        word: int.from_bytes(hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest())
        for word in set(words)
    }
    unigrams = np.fromiter(map(codes.__getitem__, words), np.uint64, len(words))
    owner = np.repeat(np.arange(len(sentences)), [len(sentence) for sentence in sentences])
    orders, running = [], unigrams
    for skip in range(MAX_ORDER):
        if skip:
            running = running[:-1] * np.uint64(0x9E3779B97F4A7C15) + unigrams[skip:]
        starts = owner[: len(running)]
        whole = starts == owner[skip:]  # not across two sentences
        hashes, columns = np.unique(running[whole], return_inverse=True)
        entries = np.ones(len(columns)), (starts[whole], columns)
        orders.append(Counts(csr_array(entries, shape=(len(sentences), len(hashes))), hashes))
    return orders


@dataclass(frozen=True)
class Comparison:
    """Candidates beside their references. Rows hold the candidates first, then the references."""

    candidates: Sequence[Sentence]
    references: Sequence[Sequence[Sentence]]  # one or more for each candidate

    @cached_property
    def sentences(self) -> list[Sentence]:
        return [*self.candidates, *chain.from_iterable(self.references)]

    @cached_property
    def counts(self) -> list[Counts]:
        return count_ngrams(self.sentences)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([len(sentence) for sentence in self.sentences])

    @cached_property
    def owners(self) -> NDArray[np.int64]:
        """For each reference, the row of its candidate."""
        return np.repeat(np.arange(len(self.candidates)), [len(own) for own in self.references])
