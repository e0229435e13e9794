"""Fitting how sure a resolver should be, and when it should say that nothing matches."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_expit

from vlkit.data.dialogue import Dialogue, Mention, Turn
from vlkit.resolution.config import Calibration
from vlkit.resolution.crdg.describer import Describer
from vlkit.resolution.models import Models

_MIN_MENTIONS, _MAX_MENTIONS = 100, 1500
_ABSENT_WEIGHT = 0.25  # most mentions do mean a candidate, so a false alarm costs more


def calibrate(models: Models, dialogues: Sequence[Dialogue]) -> Calibration:
    """Resolve the dialogues that have images. With too few mentions, nothing changes."""
    old = models.config.calibration
    with_images = [dialogue for dialogue in dialogues if dialogue.images]
    if sum(len(dialogue.labelled()) for dialogue in with_images) < _MIN_MENTIONS:
        return old
    raw = replace(models, config=models.config.model_copy(update={"calibration": Calibration()}))
    rankings, signs, absent = [], [], []
    for dialogue in with_images:
        answerer = raw.answerer(dialogue)
        described = _described(models, dialogue)
        answerer.prefetch((turn, mention) for _, turn, mention, _ in described)
        for number, turn, mention, referents in described:
            ranking = dict(answerer.answer(number, turn, mention, None).ranking)
            if len(referents) != 1 or referents[0] not in ranking or len(ranking) < 2:
                continue
            rankings.append(np.array([ranking.pop(referents[0]), *ranking.values()]) + 1e-6)
            for names, is_absent in [([*referents, *ranking], False), (ranking, True)]:
                if own := answerer.absence_signs(
                    turn.words_at(mention).lower(), answerer.candidates.in_play(names)
                ):
                    signs.append(own)
                    absent.append(is_absent)
        if len(rankings) >= _MAX_MENTIONS:
            break
    if len(rankings) < _MIN_MENTIONS or not signs:
        return old

    def surprise(power: float) -> float:
        return float(sum(np.log((p**power).sum()) - power * np.log(p[0]) for p in rankings))

    features, sign = np.array(signs), np.where(absent, 1, -1)
    weights = np.where(absent, _ABSENT_WEIGHT, 1)
    absence = minimize(
        lambda w: 0.01 * w @ w - weights @ log_expit(sign * (features @ w)),
        np.zeros(features.shape[1]),
    )
    power = minimize_scalar(surprise, bounds=(0.2, 1.5))
    return Calibration(power=round(power.x, 3), sure=old.sure, absence=absence.x.round(3).tolist())


def _described(models: Models, dialogue: Dialogue) -> list[tuple[int, Turn, Mention, list[str]]]:
    """Each given mention with its turn, the CRDG's description, and the gold referents."""
    given = [turn.model_copy(update={"mentions": turn.mentions or []}) for turn in dialogue.turns]
    gold = {(number, m.start, m.end): m.referents for number, m in dialogue.labelled()}
    return [
        (number, turn, mention, gold.get((number, mention.start, mention.end)) or [])
        for number, turn in enumerate(Describer(models.crdg).read(given))
        for mention in turn.mentions or []
    ]
