"""Fitting how sure a resolver should be, and when it should say that nothing matches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_expit

from vlkit.data.dialogue import Dialogue
from vlkit.resolution.arrays import Array
from vlkit.resolution.config import Calibration
from vlkit.resolution.conversation import Conversation
from vlkit.resolution.models import Models

_MIN_MENTIONS, _MAX_MENTIONS = 100, 1500
_ABSENT_WEIGHT = 0.25  # most mentions do mean a candidate, so a false alarm costs more


class Outcome(NamedTuple):
    """How a mention of one image was answered."""

    probabilities: Array  # the right image's comes first
    # `Recollection.absence_signs` with the right image and without; None if it describes nothing.
    present: list[float] | None
    absent: list[float] | None


def calibrate(models: Models, dialogues: Sequence[Dialogue]) -> Calibration:
    """Resolve the dialogues that have images. With too few mentions, nothing changes."""
    old = models.config.calibration
    with_images = [dialogue for dialogue in dialogues if dialogue.images]
    if sum(len(dialogue.labelled()) for dialogue in with_images) < _MIN_MENTIONS:
        return old
    raw = replace(models, config=models.config.model_copy(update={"calibration": Calibration()}))
    outcomes: list[Outcome] = []
    for dialogue in with_images:
        outcomes += _outcomes(raw, dialogue)
        if len(outcomes) >= _MAX_MENTIONS:
            break
    if len(outcomes) < _MIN_MENTIONS or not any(outcome.present for outcome in outcomes):
        return old
    return Calibration(power=fit_power(outcomes), sure=old.sure, absence=fit_absence(outcomes))


def _outcomes(models: Models, dialogue: Dialogue) -> Iterator[Outcome]:
    given = [turn.model_copy(update={"mentions": turn.mentions or []}) for turn in dialogue.turns]
    gold = {(number, m.start, m.end): m.referents for number, m in dialogue.labelled()}
    chat = Conversation.start(models, dialogue.images, dialogue.topic)
    for answer in chat.stream(given):
        ranking, memory = dict(answer.ranking), chat.timeline.answerer.recollection
        right = gold.get((answer.turn, answer.start, answer.end)) or []
        if len(right) == 1 and right[0] in ranking and len(ranking) > 1:
            probabilities = np.array([ranking.pop(right[0]), *ranking.values()])
            signs = (
                memory.absence_signs(answer.mention.lower(), memory.candidates.in_play(names))
                for names in ([*right, *ranking], list(ranking))
            )
            yield Outcome(probabilities, *signs)


def fit_power(outcomes: Sequence[Outcome]) -> float:
    """The power of the probabilities under which the right images are likeliest."""
    rankings = [outcome.probabilities + 1e-6 for outcome in outcomes]

    def surprise(power: float) -> float:
        return float(sum(np.log((p**power).sum()) - power * np.log(p[0]) for p in rankings))

    return round(float(minimize_scalar(surprise, bounds=(0.2, 1.5)).x), 3)


def fit_absence(outcomes: Sequence[Outcome]) -> list[float]:
    """Logistic weights that tell the signs without the right image from those with it."""
    features = np.array([own for o in outcomes for own in (o.present, o.absent) if own])
    is_absent = np.arange(len(features)) % 2 == 1
    sign, weights = np.where(is_absent, 1, -1), np.where(is_absent, _ABSENT_WEIGHT, 1)
    fitted = minimize(
        lambda w: 0.01 * w @ w - weights @ log_expit(sign * (features @ w)),
        np.zeros(features.shape[1]),
    )
    return fitted.x.round(3).tolist()
