"""ROUGE-L (Lin, 2004) as pycocoevalcap computes it: the best precision with the best recall."""

from collections.abc import Sequence

from vlkit.metrics.ngrams import Sentence

_BETA = 1.2


def rouge_l(candidate: Sentence, references: Sequence[Sentence]) -> float:
    places: dict[str, int] = {}
    for index, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << index
    common = [_longest_common(places, len(candidate), reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(n / len(reference) for n, reference in zip(common, references, strict=True) if n)
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def _longest_common(places: dict[str, int], length: int, reference: Sentence) -> int:
    """The longest common subsequence, with a whole row of the usual table held in one integer."""
    row = everything = (1 << length) - 1
    for word in reference:
        if hits := row & places.get(word, 0):
            row = (row + hits) | (row - hits)
    return length - (row & everything).bit_count()
