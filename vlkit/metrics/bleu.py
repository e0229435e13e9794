"""BLEU-1 to 4 (Papineni et al., ACL 2002), with pycocoevalcap's closest reference length."""

import numpy as np
from numpy.typing import NDArray

from vlkit.metrics.ngrams import MAX_ORDER, Comparison

# pycocoevalcap's guards against dividing by zero, which its published figures include.
_TINY, _SMALL = 1e-15, 1e-9


def bleu_statistics(comparison: Comparison) -> NDArray[np.float64]:
    """A row a candidate: matches and guesses by order, then its length and its reference's.

    Rows add up, so any sample of images can be scored as a corpus.
    """
    images, owners = len(comparison.candidates), comparison.owners
    lengths, reference_lengths = np.split(comparison.lengths, [images])
    matches = []
    for counts in comparison.counts:
        shared = counts.matrix[owners].minimum(counts.matrix[images:]).tocoo()
        width = max(1, shared.shape[1])
        cells, cell_of = np.unique(owners[shared.row] * width + shared.col, return_inverse=True)
        best = np.zeros(len(cells))
        np.maximum.at(best, cell_of, shared.data)  # clip by the most generous reference
        matches.append(np.bincount(cells // width, best, minlength=images))
    guesses = [(lengths - order).clip(min=0) for order in range(MAX_ORDER)]
    by_closeness = np.lexsort((reference_lengths, abs(reference_lengths - lengths[owners]), owners))
    closest = reference_lengths[by_closeness][np.searchsorted(owners, np.arange(images))]
    return np.column_stack([*matches, *guesses, lengths, closest]).astype(np.float64)


def bleu(statistics: NDArray[np.float64]) -> NDArray[np.float64]:
    """BLEU-1 to 4 along the last axis, for rows of statistics or for their sum."""
    matches, guesses, length, reference = np.split(statistics, [4, 8, 9], axis=-1)
    precisions = np.cumprod((matches + _TINY) / (guesses + _SMALL), axis=-1)
    brevity = np.exp(np.minimum(0, 1 - (reference + _SMALL) / (length + _TINY)))
    scores: NDArray[np.float64] = brevity * precisions ** (1 / np.arange(1, MAX_ORDER + 1))
    return scores
