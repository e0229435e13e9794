"""What kind of thing the images show, for a chat that was given no topic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from torch import Tensor

from vlkit.loading.model_folder import read_weights, write_weights
from vlkit.resolution.arrays import Vector

# Everyday kinds, at the level that people name them: "dog", and neither "animal" nor "terrier".
_NOUNS = """
airplane apple armchair backpack bag banana bathroom beach bear bed bedroom bench bicycle bird boat
book boot bottle bowl bracelet bread bridge building burger bus butterfly cabinet cake camera
candle car castle cat chair chart church clock coat cocktail cookie cow cup deer desk dog doll door
drawing dress earring elephant field fish flag flower forest fridge frog garden giraffe goat guitar
hat horse house insect jacket keyboard kitchen kite knife lake lamp laptop lion lizard logo map
mirror monkey motorcycle mountain mushroom necklace painting pastry pen person phone piano pig
pillow pizza plant poster rabbit ring river robot rock room rug salad sandwich screenshot sculpture
sheep shirt shoe sign skateboard skirt snake sofa soup street suitcase sunset surfboard sweater
table teapot television tent tiger toilet tool tower toy tractor train tree truck turtle umbrella
vase watch waterfall zebra
""".split()
_FILE = "nouns.safetensors"
_MIN_IMAGES, _MAX_IMAGES = 3, 256


@dataclass(frozen=True)
class Nouns:
    """Embedded in training, so that starting a chat does not wait for the text tower."""

    embeddings: dict[str, Tensor]

    @classmethod
    def embed(cls, embed: Callable[[Sequence[str]], Tensor]) -> Self:
        return cls(dict(zip(_NOUNS, embed([f"a photo of a {n}." for n in _NOUNS]), strict=True)))

    def shared_by(self, images: Vector, share: float) -> str | None:
        """The noun that fits that share of the images best, if there is one."""
        if len(images) < _MIN_IMAGES or not self.embeddings:
            return None
        sample = images[:: -(-len(images) // _MAX_IMAGES)]
        nouns = np.stack([embedding.float().numpy() for embedding in self.embeddings.values()])
        votes = np.bincount((sample @ nouns.T).argmax(axis=1))
        is_shared = votes.max() >= share * len(sample)
        return list(self.embeddings)[votes.argmax()] if is_shared else None

    def save(self, folder: Path) -> None:
        write_weights(folder / _FILE, self.embeddings)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(read_weights(folder, _FILE))
