import numpy as np

from tests.samples import COLOURS, shape
from vlkit import Resolver
from vlkit.resolution import recollection
from vlkit.resolution.arrays import padded
from vlkit.resolution.matching.sources import sources_for


class Names:
    """A source whose clue is a logit a slot, as a place or a field would give."""

    def read(self, wording, description, candidates):
        return np.float32([500 * (own.name in wording.words) for own in candidates.pictures])

    def score(self, clues, candidates):
        return padded(clues, len(candidates.pictures))


def test_a_new_source_counts_in_memory_plurals_and_negation(tiny_resolver, monkeypatch):
    monkeypatch.setattr(
        recollection, "sources_for", lambda *a, **k: [*sources_for(*a, **k), Names()]
    )
    images = dict(zip(["ada", "bob", "cyd"], map(shape, COLOURS), strict=True))
    chat = Resolver.from_pretrained(tiny_resolver).conversation(images)

    def meant(text):
        return sorted(chat.add("A", text, mentions=[(0, len(text))])[0].referents)

    assert [meant(name) for name in images] == [[name] for name in images]
    chat.add_images({"dan": shape("black")})  # which earlier clues have no entry for
    assert meant("dan") == ["dan"] and meant("both bob dan ones") == ["bob", "dan"]
    chat.remove_images("cyd", "dan")
    assert [meant("not ada"), meant("not bob")] == [["bob"], ["ada"]]
