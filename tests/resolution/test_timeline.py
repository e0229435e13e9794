"""Adding, undoing and correcting turns, which a tiny resolver does as the bundled one does."""

import json
from copy import deepcopy
from dataclasses import replace

import pytest

from tests.samples import COLOURS, chats, shape
from vlkit import DataError, Dialogue, ImageError, Mention, Resolver, Turn
from vlkit.resolution.answering import Answerer
from vlkit.resolution.memory.linker import Linker

TURNS = chats(1, length=200)[0].turns
IMAGES = {colour: shape(colour) for colour in COLOURS}


@pytest.fixture(scope="module")
def tiny(tiny_resolver):
    return Resolver.from_pretrained(tiny_resolver)


@pytest.fixture
def chat(tiny):
    return tiny.conversation(IMAGES)


def saved(chat, folder):
    chat.save(folder / "chat.json")
    return (folder / "chat.json").read_text()


def probe(chat):
    texts = "it", "the other one", "the red box", "them"
    return [chat.add("A", text, mentions=[(0, len(text))]) for text in texts]


def restored(resolver, content, folder):
    (folder / "other.json").write_text(json.dumps(content))
    return resolver.restore(folder / "other.json")


def in_format_1(content):
    """Its replay works everything out again."""
    events = [{key: own[key] for key in own.keys() - {"choices"}} for own in content["events"]]
    kept = {key: content[key] for key in content.keys() - {"seal"}}
    return kept | {"format_version": 1, "events": events}


@pytest.fixture
def scorings(monkeypatch):
    calls, forward = [], Linker.forward
    monkeypatch.setattr(Linker, "forward", lambda *a: calls.append(1) or forward(*a))
    return calls


def test_restoring_scores_no_entity_and_equals_a_whole_replay(tiny, chat, tmp_path, scorings):
    first, *_ = chat.stream(TURNS[:40], described=True)
    chat.correct(first, first.ranking[-1].image)
    chat.remove_images("blue")
    chat.add("A", "the green box", mentions=[(0, 13)])
    chat.add_images({"new": shape("black")})
    probe(chat)
    content = json.loads(saved(chat, tmp_path))
    scorings.clear()
    quick, twin = restored(tiny, content, tmp_path), chat.copy()
    assert not scorings
    slow = restored(tiny, in_format_1(content), tmp_path)
    assert scorings and json.loads(saved(slow, tmp_path)) == content
    assert probe(chat) == probe(quick) == probe(twin) == probe(slow)


@pytest.mark.parametrize("changed", ["settings", "linker", "events"])
def test_choices_hold_only_for_the_model_and_past_that_made_them(
    tiny, chat, tmp_path, scorings, changed
):
    list(chat.stream(TURNS[:30], described=True))
    content, models = json.loads(saved(chat, tmp_path)), replace(tiny.models)
    if changed == "settings":
        memory = models.config.memory.model_copy(update={"newness": 9.0})
        models.config = models.config.model_copy(update={"memory": memory})
    elif changed == "linker":
        models.linker = deepcopy(models.linker)
        models.linker.new.bias.data += 9
    else:
        content["events"][1]["turn"]["speaker"] = "someone else"
    other = Resolver(models, tiny.folder)
    expected = probe(restored(other, in_format_1(content), tmp_path))
    scorings.clear()
    reopened = restored(other, content, tmp_path)
    assert scorings and probe(reopened) == expected


def test_extend_adds_turns_whose_answers_are_not_used(chat):
    chat.extend(TURNS[:3])
    assert probe(chat)[0][0].turn == 3


@pytest.mark.parametrize("bad", [{"text": "hi", "candidates": ["dog"]}, {"speaker": "A"}])
def test_extend_adds_all_turns_or_none(chat, bad):
    with pytest.raises(DataError):
        chat.extend([*[Turn(text="hi", mentions=[])] * 300, bad])
    assert probe(chat)[0][0].turn == 0


def test_a_block_that_fails_leaves_no_trace(chat, tmp_path):
    first, *_ = chat.extend(TURNS[:20])
    twin, before = chat.copy(), saved(chat, tmp_path)
    with pytest.raises(ImageError), chat.all_or_nothing():
        chat.correct(first, first.ranking[-1].image)
        chat.extend([*TURNS[20:40], Turn(text="a secret", mentions=[Mention(start=0, end=8)])])
        chat.remove_images("red")
        chat.add_images({"bad": b"junk"})
    assert saved(chat, tmp_path) == before and chat.images == sorted(COLOURS)
    (answer,), *_ = expected = probe(twin)
    assert probe(chat) == expected and chat.correct(answer, "red") == twin.correct(answer, "red")


def test_correcting_a_recent_turn_replays_few_and_equals_a_whole_replay(
    tiny, chat, monkeypatch, tmp_path
):
    answers, replayed = list(chat.stream(TURNS, described=True)), []
    answer_turn = Answerer.answer_turn
    monkeypatch.setattr(Answerer, "answer_turn", lambda *a: replayed.append(1) or answer_turn(*a))
    for answer in (answers[-1], answers[-30], answers[-1], answers[0], answers[-2]):
        replayed.clear()
        image = answer.ranking[-1].image
        assert chat.correct(answer, image).referents == [image]
        assert len(replayed) <= len(TURNS) - answer.turn + 16
    assert len(chat.timeline._snapshots) == 8
    whole = restored(tiny, in_format_1(json.loads(saved(chat, tmp_path))), tmp_path)
    assert probe(whole) == probe(chat.copy()) == probe(chat)


def test_a_correction_needs_a_mention_and_one_of_its_candidates(chat):
    (answer,) = chat.add("A", "the box", mentions=[(0, 7)], candidates=["red", "blue"])
    (later,) = chat.add("A", "the box", mentions=[(0, 7)])
    chat.add_images({"new": shape("black")})
    for own, image in [(answer, "green"), (later, "new")]:
        with pytest.raises(DataError, match=f"'{image}' was not a candidate"):
            chat.correct(own, image)
    for turn, start in [(0, 1), (2, 0), (-1, 0)]:
        with pytest.raises(DataError, match=f"turn {turn} has no mention that starts at {start}"):
            chat.correct_at(turn, start, "red")
    assert "new" in chat.images and chat.correct_at(0, 0, "blue").referents == ["blue"]


def test_given_descriptions_are_used_and_gold_referents_are_not(tiny, tmp_path):
    for colour in COLOURS:
        shape(colour).save(tmp_path / f"{colour}.png")

    def resolve(**labels):
        turns = [Turn(text="it", mentions=[Mention(start=0, end=2, **labels)])]
        dialogue = Dialogue(turns=turns, images=sorted(tmp_path.iterdir()))
        return list(tiny.resolve(dialogue, described=True))

    expected = resolve(description="the zebra")
    assert expected[0].description == "the zebra"
    assert resolve(description="the zebra", referents=[expected[0].ranking[-1].image]) == expected
    with pytest.raises(DataError, match="'it' has no description"):
        resolve()
