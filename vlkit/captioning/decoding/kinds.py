"""Recognising images that are not photos, so that a chart is not given an invented scene."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from vlkit.captioning.results import Caption
from vlkit.loading.hub import loading
from vlkit.loading.model_folder import write_weights

BLANK = Caption("A blank image.", 0.0, "blank")


_PROMPTS = {
    "A chart.": ["a chart", "a line graph", "a bar chart", "a pie chart", "a scatter plot"],
    "A diagram.": ["a diagram", "a flowchart", "a schematic drawing"],
    "A screenshot.": [
        "a screenshot",
        "a screenshot of a web page",
        "a screenshot of source code",
        "a screenshot of a chat app",
        "a screenshot of a spreadsheet",
    ],
    "A page of text.": ["a page of text", "a scanned document", "a printed form", "plain text"],
    "A map.": ["a map"],
    "A logo.": ["a logo", "an icon"],
    "A drawing.": ["a clip art drawing", "a cartoon", "a line drawing"],
    "A barcode.": ["a qr code", "a barcode"],
    "An abstract pattern.": ["random noise", "an abstract pattern", "a colour gradient"],
}
_PHOTOS = [
    f"a photo of {subject}"
    for subject in "something|a person|an animal|a room|a street|food|an object|a landscape".split(
        "|"
    )
]
_MIN_MARGIN = 0.02
_PHOTOS_PASSED = 0.9995  # share of the training photos that each prompt must leave alone
_FLAT_RANGE = 8  # of 255; allows for compression noise
_FILE = "kinds.safetensors"


def is_flat(image: Image.Image) -> bool:
    return all(high - low <= _FLAT_RANGE for low, high in image.getextrema())  # type: ignore[misc]


def around_blanks[Prepared](
    write: Callable[[list[Prepared]], list[Caption]], batch: Sequence[Prepared | None]
) -> list[Caption]:
    """Caption a batch in which None stands for a blank image."""
    shown = [entry for entry in batch if entry is not None]
    written = iter(write(shown) if shown else [])
    return [BLANK if entry is None else next(written) for entry in batch]


@dataclass(frozen=True)
class Kinds:
    """Zero-shot prompts, embedded in training so that captioning needs no text tower."""

    captions: list[str]  # one for each prompt
    prompts: Tensor  # (prompts, embedding size)
    margins: Tensor  # by how much each must beat the best photo prompt
    photos: Tensor

    @classmethod
    def embed(cls, embed: Callable[[Sequence[str]], Tensor]) -> Self:
        captions = [caption for caption, prompts in _PROMPTS.items() for _ in prompts]
        prompts = embed([f"{prompt}." for prompts in _PROMPTS.values() for prompt in prompts])
        photos = embed([f"{prompt}." for prompt in _PHOTOS])
        return cls(captions, prompts, torch.full((len(captions),), _MIN_MARGIN), photos)

    def sparing(self, embeddings: Tensor) -> Self:
        """Raise the margins over the training images: a model trained on charts describes them."""
        needed = self._leads(embeddings).quantile(_PHOTOS_PASSED, dim=0)
        return type(self)(self.captions, self.prompts, self.margins.maximum(needed), self.photos)

    def _leads(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.prompts.T - (embeddings @ self.photos.T).amax(dim=1, keepdim=True)

    def __call__(self, embeddings: Tensor) -> list[Caption | None]:
        """What each image is, or None for a photo."""
        leads = self._leads(embeddings.cpu())
        return [
            Caption(self.captions[best], 0.0, "uncertain") if beaten else None
            for best, beaten in zip(
                leads.argmax(dim=1).tolist(),
                (leads > self.margins).any(dim=1).tolist(),
                strict=True,
            )
        ]

    def save(self, folder: Path) -> None:
        """A kind's tensor holds its prompts, each followed by its margin."""
        rows = torch.cat([self.prompts, self.margins[:, None]], dim=1)
        kinds = {c: rows[[own == c for own in self.captions]] for c in dict.fromkeys(self.captions)}
        write_weights(folder / _FILE, {"": self.photos, **kinds})

    @classmethod
    def load(cls, folder: Path) -> Self:
        with loading(folder):
            kinds = {name: rows.float() for name, rows in load_file(folder / _FILE).items()}
            photos, rows = kinds.pop(""), torch.cat(list(kinds.values()))
        return cls([c for c, own in kinds.items() for _ in own], rows[:, :-1], rows[:, -1], photos)
