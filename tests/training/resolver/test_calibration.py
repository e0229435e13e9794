from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from tests.samples import COLOURS, chats, shape, tiny_resolver_recipe
from vlkit import Resolver
from vlkit.resolution.config import Calibration
from vlkit.training.resolver.calibration import Outcome, calibrate, fit_absence, fit_power
from vlkit.training.resolver.recipe import train_resolver
from vlkit.training.run import RunOptions


def test_the_power_makes_probabilities_as_sure_as_they_are_right():
    # Odds of 9 to 1 that hold only 3 times to 1 need their square root.
    right, wrong = (Outcome(np.array(own), None, None) for own in ([0.9, 0.1], [0.1, 0.9]))
    assert fit_power([right] * 3 + [wrong]) == pytest.approx(0.5, abs=1e-3)


def test_absence_is_fitted_with_a_false_alarm_four_times_as_costly():
    low, high = [1.0, 0.0], [1.0, 1.0]
    # A low match comes 9 times of 10 with the image absent, and once with it present.
    outcomes = [Outcome(None, high, low)] * 900 + [Outcome(None, low, high)] * 100
    weights = fit_absence([Outcome(None, None, None), *outcomes])
    assert expit(np.dot([low, high], weights)) == pytest.approx([9 / 13, 1 / 37], abs=2e-3)


def test_training_calibrates_on_dialogues_with_images(backbone, language_model, tmp_path):
    images = {colour: tmp_path / f"{colour}.png" for colour in COLOURS}
    for colour, path in images.items():
        shape(colour).save(path)
    dialogues = [chat.model_copy(update={"images": images}) for chat in chats(4, length=40)]
    recipe = tiny_resolver_recipe(backbone, language_model)
    recipe = recipe.model_copy(
        update={"describing": recipe.describing.model_copy(update={"epochs": 0})}
    )
    train_resolver(recipe, RunOptions(tmp_path / "model"), dialogues)
    resolver = Resolver.from_pretrained(tmp_path / "model")
    models, fitted = resolver.models, resolver.models.config.calibration
    assert fitted.absence != Calibration().absence
    assert calibrate(models, dialogues[:1]) == fitted  # too few mentions to fit again

    def surprise(power):
        config = models.config.model_copy(update={"calibration": Calibration(power=power)})
        own = Resolver(replace(models, config=config), resolver.folder)
        return -sum(
            np.log(dict(answer.ranking)[gold.referents[0]] + 1e-6)
            for dialogue in dialogues
            for answer, (_, gold) in zip(own.resolve(dialogue), dialogue.labelled(), strict=True)
            if len(gold.referents) == 1
        )

    assert surprise(fitted.power) < surprise(1.0)
