import numpy as np
import pytest

from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution.matching.wording import split_lacking, with_negation, with_noun, wording_of
from vlkit.resolution.memory.assignment import availability


@pytest.mark.parametrize(
    "text, is_plural, count",
    [
        ("both red ones", True, 2),
        ("the three white dogs", True, 3),
        ("them", True, None),
        ("those two", True, 2),
        ("the two cats", False, 2),
        ("the one with two dogs", False, None),
        ("one of the red ones", False, None),
        ("the other one", False, None),
    ],
)
def test_plurals(text, is_plural, count):
    wording = wording_of(text, "dog")
    assert (wording.is_plural, wording.count) == (is_plural, count)


@pytest.mark.parametrize(
    "text, wanted, ruled_out",
    [
        ("Not the red one", "", "the red one"),
        ("no, not the red one, the blue one", "the blue one", "the red one"),
        ("anything but the cat", "", "the cat"),
        ("the notebook", "the notebook", None),
    ],
)
def test_negation(text, wanted, ruled_out):
    wording = wording_of(text, None)
    assert (wording.wanted, wording.ruled_out) == (wanted, ruled_out)


@pytest.mark.parametrize("lead, widened", [("Not ", True), ("hmm not ", True), ("why not ", False)])
def test_found_mention_takes_its_not(lead, widened):
    turn, mention = Turn(text=f"{lead}the cat"), Mention(start=len(lead), end=len(lead) + 7)
    assert turn.words_at(with_negation(turn, mention)).lower() == "not " * widened + "the cat"


def test_noun_replaces_only_the_head():
    assert with_noun("the white one with one eye", "dog") == "the white dog with one eye"
    assert with_noun("the dog with one eye", "dog") == "the dog with one eye"
    assert split_lacking("the one without a hat and with a scarf") == (
        "the one and with a scarf",
        "a hat",
    )


def test_a_sure_entity_pushes_an_unsure_one_to_the_other_image():
    beliefs = np.array([[0.99, 0.01], [0.6, 0.4]])
    assert (beliefs * availability(beliefs, elsewhere=0.02)).argmax(axis=1).tolist() == [0, 1]
