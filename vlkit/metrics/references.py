"""Scoring resolved mentions against gold dialogues: retrieval, calibration, spans, descriptions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vlkit.data.answers import Answer
from vlkit.data.dialogue import Dialogue, Mention
from vlkit.metrics.bleu import bleu, bleu_statistics
from vlkit.metrics.bootstrap import Array, intervals
from vlkit.metrics.ngrams import Comparison
from vlkit.metrics.rouge import rouge_l
from vlkit.metrics.tokenizer import tokenize

RETRIEVAL = ("accuracy", "mrr", "ndcg")
_BINS = 10


@dataclass
class ReferenceScores:
    """Retrieval counts single-image mentions whose image is a candidate. No answer is a miss."""

    ranks: list[list[float]] = field(default_factory=list)  # by dialogue; infinite for a miss
    confidences: list[tuple[float, bool]] = field(default_factory=list)
    out_of_play: int = 0
    plural_overlaps: list[float] = field(default_factory=list)
    characters: Array = field(default_factory=lambda: np.zeros(3))  # shared, predicted, gold
    descriptions: list[tuple[str, str]] = field(default_factory=list)  # written, gold

    def add(self, dialogue: Dialogue, answers: Sequence[Answer]) -> None:
        by_turn: list[list[Answer]] = [[] for _ in dialogue.turns]
        for answer in answers:
            by_turn[answer.turn].append(answer)
        self.ranks.append([])
        for turn, own in zip(dialogue.turns, by_turn, strict=True):
            if turn.mentions is None:
                continue
            found, gold = (
                {i for s in spans for i in range(s.start, s.end)} for spans in (own, turn.mentions)
            )
            self.characters += [len(found & gold), len(found), len(gold)]
            for mention in turn.mentions:
                self._add_mention(mention, _closest(mention, own), turn.candidates)

    def _add_mention(
        self, gold: Mention, answer: Answer | None, candidates: list[str] | None
    ) -> None:
        if gold.description and answer:
            self.descriptions.append((answer.description, gold.description))
        if not gold.referents:
            return
        if len(gold.referents) > 1:
            self.plural_overlaps.append(
                _jaccard(answer.referents if answer else [], gold.referents)
            )
        elif candidates is not None and gold.referents[0] not in candidates:
            self.out_of_play += 1
        else:
            ranking = [entry.image for entry in answer.ranking] if answer else []
            rank = ranking.index(gold.referents[0]) + 1 if gold.referents[0] in ranking else np.inf
            self.ranks[-1].append(rank)
            if answer and ranking:
                self.confidences.append((answer.ranking[0].probability, rank == 1))

    def summary(self) -> dict[str, Any]:
        ranks = [np.array(own) for own in self.ranks if own]
        shared, found, gold = self.characters
        summary: dict[str, Any] = {
            "dialogues": len(self.ranks),
            "count": sum(map(len, ranks)),
            "unanswered": sum(int(np.isinf(own).sum()) for own in ranks),
            "out_of_play": self.out_of_play,
            "span_precision": shared / max(1, found),
            "span_recall": shared / max(1, gold),
            "span_f1": 2 * shared / max(1, found + gold),
        }
        if ranks:
            sums = np.array(
                [[(r == 1).sum(), (1 / r).sum(), (1 / np.log2(1 + r)).sum(), len(r)] for r in ranks]
            )
            summary |= zip(RETRIEVAL, _means(sums.sum(axis=0)).tolist(), strict=True)
            if len(ranks) > 1:
                summary["intervals"] = dict(zip(RETRIEVAL, intervals(sums, _means), strict=True))
        if self.confidences:
            summary["calibration_error"] = calibration_error(*np.array(self.confidences).T)
        if self.plural_overlaps:
            summary["plurals"] = len(self.plural_overlaps)
            summary["plural_jaccard"] = float(np.mean(self.plural_overlaps))
        return summary | (_description_scores(self.descriptions) if self.descriptions else {})


def calibration_error(confidence: Array, correct: Array) -> float:
    """The expected gap between the top probability and accuracy, over ten equal bins."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(abs(np.bincount(bins, confidence - correct)).sum() / len(bins))


def _means(sums: Array) -> Array:
    return sums[..., :-1] / sums[..., -1:]


def _closest(gold: Mention, answers: Sequence[Answer]) -> Answer | None:
    def overlap(answer: Answer) -> float:
        shared = min(answer.end, gold.end) - max(answer.start, gold.start)
        return shared / (max(answer.end, gold.end) - min(answer.start, gold.start))

    return max((answer for answer in answers if overlap(answer) > 0), key=overlap, default=None)


def _jaccard(first: Sequence[str], second: Sequence[str]) -> float:
    return len({*first} & {*second}) / max(1, len({*first, *second}))


def _description_scores(pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    written, gold = ([tokenize(text) for text in side] for side in zip(*pairs, strict=True))
    comparison = Comparison(written, [[words] for words in gold])
    return {
        "description_bleu4": float(bleu(bleu_statistics(comparison).sum(axis=0))[-1]),
        "description_rouge_l": float(
            np.mean(list(map(rouge_l, written, comparison.references, strict=True)))
        ),
        "description_jaccard": float(np.mean(list(map(_jaccard, written, gold, strict=True)))),
    }
