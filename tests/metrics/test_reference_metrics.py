import numpy as np
import pytest

from vlkit.data.answers import Answer
from vlkit.data.dialogue import Dialogue
from vlkit.metrics.references import ReferenceScores, calibration_error


def test_scores_by_hand():
    def turn(referents, **more):
        mention = {"start": 0, "end": 4, "referents": referents, "description": "the red dog"}
        return {"text": "that one", "mentions": [mention], **more}

    def answer(number, end, images):
        ranking = [
            {"image": image, "probability": p} for image, p in zip(images, [0.8, 0.2], strict=True)
        ]
        fields = {"description": "the dog", "referents": [images[0]], "ranking": ranking}
        return Answer(dialogue="d", turn=number, start=0, end=end, **fields)

    turns = [turn(["a"]), turn(["a"]), turn(["a"]), turn(["a", "b"]), turn(["a"], candidates=["b"])]
    scores = ReferenceScores()
    scores.add(Dialogue(turns=turns), [answer(0, 4, "ab"), answer(1, 8, "ba"), answer(3, 4, "ab")])
    expected = {
        "count": 3,
        "unanswered": 1,
        "out_of_play": 1,
        "accuracy": 1 / 3,
        "mrr": 1.5 / 3,
        "ndcg": (1 + 1 / np.log2(3)) / 3,
        "calibration_error": 0.3,
        "span_precision": 12 / 16,
        "span_recall": 12 / 20,
        "plural_jaccard": 0.5,
        "description_jaccard": 2 / 3,
    }
    assert {key: scores.summary()[key] for key in expected} == pytest.approx(expected)


def test_errors_in_different_bins_do_not_cancel():
    assert calibration_error(np.array([1.0, 0.0]), np.array([0.0, 1.0])) == 1
