"""The standard caption scores, for a corpus and for each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vlkit.errors import DataError
from vlkit.metrics.bleu import bleu, bleu_statistics
from vlkit.metrics.cider import cider_d
from vlkit.metrics.ngrams import Comparison
from vlkit.metrics.rouge import rouge_l
from vlkit.metrics.tokenizer import tokenize

NAMES = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider_d")


@dataclass(frozen=True)
class CaptionScores:
    """A row of statistics an image. Their sum over any sample of images gives its scores."""

    statistics: NDArray[np.float64]

    @staticmethod
    def from_sum(total: NDArray[np.float64]) -> NDArray[np.float64]:
        """The scores in `NAMES`, along the last axis."""
        for_bleu, additive, images = np.split(total, [-3, -1], axis=-1)
        return np.concatenate([bleu(for_bleu), additive / images], axis=-1)

    @property
    def corpus(self) -> dict[str, float]:
        scores = self.from_sum(self.statistics.sum(axis=0))
        return dict(zip(NAMES, scores.tolist(), strict=True))

    @property
    def per_image(self) -> dict[str, list[float]]:
        return dict(zip(NAMES, self.from_sum(self.statistics).T.tolist(), strict=True))


def score_captions(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    tokenizer: Callable[[str], list[str]] = tokenize,
) -> CaptionScores:
    """Score one prediction an image. Pass `str.split` for text that is already tokenised."""
    if len(predictions) != len(references):
        raise DataError(f"{len(predictions)} predictions for {len(references)} sets of references")
    if any(isinstance(own, str) or not own for own in references):
        raise DataError("each image needs a list of one or more references")
    if len(predictions) < 2:
        raise DataError(
            "CIDEr-D needs a corpus of two images or more: it weighs each phrase by how rare it "
            "is among the images, so one image always scores 0"
        )
    comparison = Comparison(
        [tokenizer(text) for text in predictions],
        [[tokenizer(text) for text in own] for own in references],
    )
    rouge = list(map(rouge_l, comparison.candidates, comparison.references, strict=True))
    columns = bleu_statistics(comparison), rouge, cider_d(comparison), np.ones(len(rouge))
    return CaptionScores(np.column_stack(columns))
