"""CIDEr-D (Vedantam et al., CVPR 2015), on pycocoevalcap's scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vlkit.metrics.ngrams import MAX_ORDER, Comparison, Counts, Sentence

_LENGTH_SPREAD = 6.0


@dataclass(frozen=True)
class DocumentFrequencies:
    """In how many images' references each n-gram occurs."""

    images: int
    tables: list[tuple[NDArray[np.uint64], NDArray[np.int64]]]  # hashes and counts, by order

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        images, tables = len(comparison.candidates), []
        for counts in comparison.counts:
            found = counts.matrix[images:].tocoo()
            entries = found.data, (comparison.owners[found.row], found.col)
            by_image = csr_array(entries, shape=(images, len(counts.hashes)))
            tables.append((counts.hashes, np.bincount(by_image.indices, minlength=found.shape[1])))
        return cls(images, tables)

    @classmethod
    def of_references(cls, references: Sequence[Sequence[Sentence]]) -> Self:
        return cls.of(Comparison([()] * len(references), references))

    def weigh(self, order: int, counts: Counts) -> csr_array:
        """Counts times inverse document frequency."""
        hashes, frequencies = self.tables[order]
        seen: np.ndarray = np.ones(len(counts.hashes))
        if len(hashes):
            nearest = np.searchsorted(hashes, counts.hashes).clip(max=len(hashes) - 1)
            seen = np.where(hashes[nearest] == counts.hashes, frequencies[nearest], 1).clip(min=1)
        weighted = counts.matrix.copy()
        weighted.data *= np.log(self.images / seen)[weighted.indices]
        return weighted


def cider_d(
    comparison: Comparison, frequencies: DocumentFrequencies | None = None
) -> NDArray[np.float64]:
    """Each candidate's score. Frequencies come from the comparison's own references by default."""
    frequencies = frequencies or DocumentFrequencies.of(comparison)
    first_reference, owners = len(comparison.candidates), comparison.owners
    similarity = np.zeros(len(owners))
    for order, counts in enumerate(comparison.counts):
        weights = frequencies.weigh(order, counts)
        norms = np.sqrt(weights.power(2).sum(axis=1))
        references = weights[first_reference:]
        overlap = (weights[owners].minimum(references) * references).sum(axis=1)
        scale = norms[owners] * norms[first_reference:]
        similarity += overlap / np.where(scale > 0, scale, 1)
    gap = comparison.lengths[owners] - comparison.lengths[first_reference:]
    similarity *= np.exp(-(gap**2) / (2 * _LENGTH_SPREAD**2))
    return 10 / MAX_ORDER * np.bincount(owners, similarity) / np.bincount(owners)
