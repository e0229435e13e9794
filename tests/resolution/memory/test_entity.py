import numpy as np
import pytest

from vlkit.resolution.config import MemorySettings
from vlkit.resolution.matching.wording import wording_of
from vlkit.resolution.memory.entity import NOT_PINNED, Entity, Standing
from vlkit.resolution.memory.groupings import Draws, Groupings
from vlkit.resolution.memory.observation import Observation


def said(in_play, pinned=None):
    clue, wording = np.float32(in_play), wording_of("the red one", None)
    return Observation(0, 0, None, None, wording, clue, (clue,), np.array(in_play, bool), pinned)


@pytest.mark.parametrize("pinned, pins", [(None, [NOT_PINNED, 3]), (1, [1, 1])])
def test_a_mention_joins_one_entity_as_it_joins_many(pinned, pins):
    early, pin, mention = said([1, 0, 1]), said([1, 1, 1, 1], 3), said([0, 1, 1, 1], pinned)
    entities = [Entity.unseen(own).joined_by(own, 1.0, 8) for own in (early, pin)]
    joined = [entity.joined_by(mention, 0.5, 8) for entity in entities]
    together = Standing.of(entities, 4).joined_by(mention, np.array([0.5, 0.5]))
    for standing in (together, Standing.of(joined, 4)):
        assert [own.tolist() for own in standing] == [
            [1.5, 1.5],
            [[0, 0, 1, 0], [0, 1, 1, 1]],
            pins,
        ]
    assert joined[0].clues[0].tolist() == [1, 0.5, 1.5, 0.5]


def test_groupings_that_have_drifted_apart_share_the_work_of_a_join():
    def joined(groupings, mention, *weights):
        return groupings.joined_by(mention, Draws(np.zeros(3, "f"), np.float32(weights)))

    apart = joined(Groupings.empty(MemorySettings(groupings=3)), said([1, 1]), 1, 2, 3)
    (first,), (second,), (third,) = joined(apart, said([0, 1]), 0, 0.5, 0.5).each
    assert first.clues is apart.each[0][0].clues  # a pronoun adds nothing
    assert first.standing.in_play is second.standing.in_play is third.standing.in_play
    assert [(own.clues[0].tolist(), own.standing.weight) for own in (first, second, third)] == [
        ([1, 1], 1),
        ([2, 2.5], 2.5),
        ([3, 3.5], 3.5),
    ]
