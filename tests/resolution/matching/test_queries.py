import numpy as np
import pytest

from vlkit.resolution.config import MemorySettings
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.wording import wording_of


@pytest.mark.parametrize(
    "description, adds",
    [
        ("the one, with a hat", []),
        ("the red one with a hat", ["a red one with a hat"]),
        ("the one without a hat", ["a photo with a hat"]),
    ],
)
def test_a_description_is_embedded_only_if_it_says_something_else(description, adds):
    asked = set()

    def embed(texts):
        asked.update(texts)
        return np.ones((len(texts), 4), np.float32)

    Queries(embed, MemorySettings(), None).query(wording_of("one with hat", None), description)
    assert asked == {"a photo", "a hat", *adds}
