"""Training the judge of which pictures fit a description."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.data.image_fields import Fields
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.terms import terms_of, terms_of_fields
from vlkit.resolution.models import Models
from vlkit.resolution.requests.fit import Fit, Pictures
from vlkit.settings import Settings
from vlkit.training.objective import Objective

_PART_SCREENS = 2  # for each phrase, beside its whole screen

Example = tuple[Tensor, Tensor]  # each picture's signs, and whether it fits


class Picture(Settings):
    path: Path
    fields: Fields = {}
    said: str = ""


class Description(Settings):
    words: str
    is_several: bool
    fits: list[int]  # places in the screen


class DescribedScreen(Settings):
    pictures: list[Picture]
    descriptions: list[Description]


def fit_examples(fit: Fit, models: Models, screens: Sequence[DescribedScreen]) -> list[Example]:
    """Parts of a screen are examples too, so that a thing is seen both there and missing."""
    rng, settings, examples = random.Random(0), models.config.memory, []
    for screen in screens:
        paths = {str(at): picture.path for at, picture in enumerate(screen.pictures)}
        images = np.stack(list(models.embed_named(paths).values()))
        queries = Queries(
            models.embed_texts, settings, models.nouns.shared_by(images, settings.noun_share)
        )
        queries.prefetch_meanings(f"the {own.words}" for own in screen.descriptions)
        fields = [terms_of_fields(picture.fields) for picture in screen.pictures]
        remarks = [terms_of(picture.said) for picture in screen.pictures]
        for description in screen.descriptions:
            whole = list(range(len(images)))
            parts = [rng.sample(whole, rng.randint(1, len(whole))) for _ in range(_PART_SCREENS)]
            for kept in (whole, *parts):
                shown = Pictures(
                    images[kept], [fields[k] for k in kept], [remarks[k] for k in kept]
                )
                signs = fit.signs(description.words, description.is_several, queries, shown)
                examples.append(
                    (signs, torch.tensor([k in description.fits for k in kept]).float())
                )
    return examples


class FitObjective(Objective):
    def __init__(self, fit: Fit, examples: Sequence[Example], held_out: Sequence[Example]) -> None:
        super().__init__()
        self.fit, self.examples, self.held_out = fit, examples, held_out

    def __len__(self) -> int:
        return len(self.examples)

    def forward(self, examples: Sequence[int]) -> Tensor:
        return self._loss([self.examples[example] for example in examples])

    def _loss(self, examples: Sequence[Example]) -> Tensor:
        signs, fits = (torch.cat(own).to(self.device) for own in zip(*examples, strict=True))
        return F.binary_cross_entropy_with_logits(self.fit(signs).float(), fits, reduction="sum")

    @torch.no_grad()
    def validate(self) -> float | None:
        return -float(self._loss(self.held_out)) / len(self.held_out) if self.held_out else None
