import numpy as np
import pytest

from vlkit.resolution.matching.observation import Entity, Evidence, Observation
from vlkit.resolution.matching.wording import wording_of


@pytest.mark.parametrize("pinned", [None, 1])
def test_joining_the_evidence_equals_joining_each_entity(pinned):
    random = np.random.default_rng(0)

    def said(in_play, pinned=None):
        query, wording = random.normal(size=8).astype(np.float32), wording_of("the red one", None)
        return Observation(0, 0, None, None, wording, query, query, np.array(in_play, bool), pinned)

    early, pin, mention = said([1, 0, 1]), said([1, 1, 1, 1], 3), said([0, 1, 1, 1], pinned)
    entities = [Entity.unseen(own).joined_by(own, 1.0) for own in (early, pin)]
    entities += [entities[0].withdrawing([2], 8.0), Entity.unseen(mention)]
    images, weights = random.normal(size=(4, 8)).astype(np.float32), np.array([0.4, 0, 0.7, 1])

    quick = Evidence.of(entities, images).joined_by(mention, images @ mention.query, weights)
    joined = [entity.joined_by(mention, w) for entity, w in zip(entities, weights, strict=True)]
    for own, expected in zip(quick, Evidence.of(joined, images), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)
