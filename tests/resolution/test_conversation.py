"""The bundled resolver, end to end, on kinds of image that it never trained on."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.samples import PHOTOS, chats, shape
from vlkit import DataError, ImageError, Resolver
from vlkit.data.chats.transcript import parse_transcript
from vlkit.data.dialogue import Dialogue, Mention, Turn
from vlkit.data.dialogue_files import read_dialogues
from vlkit.resolution.answering import Answerer

IMAGES = {path.stem: path for path in sorted(PHOTOS.iterdir())}
SCRIPT = ["look at the cat", "oh I love that one", "I prefer the rocket", "it is so tall"]


def meant(chat, text, speaker="A"):
    return [answer.referents for answer in chat.add(speaker, text)]


def whole(chat, text):
    (answer,) = chat.add("A", text, mentions=[(0, len(text))])
    return answer


def play(chat, script=SCRIPT):
    return [answer for n, text in enumerate(script) for answer in chat.add("AB"[n % 2], text)]


def assert_same(first, second):
    assert [(a.start, a.description, a.status) for a in first] == [
        (a.start, a.description, a.status) for a in second
    ]
    np.testing.assert_allclose(
        *([[p for _, p in a.ranking] for a in own] for own in (first, second)), atol=1e-4
    )


@pytest.mark.parametrize("spell", [str, str.upper])
def test_unmarked_chat_is_resolved_in_any_case(chat, spell):
    answers = play(chat, map(spell, SCRIPT))
    assert [answer.referents for answer in answers] == [["cat"], ["cat"], ["rocket"], ["rocket"]]
    assert answers[1].description == "the cat" and answers[1].mention == spell("that one")
    assert math.fsum(p for _, p in answers[0].ranking) == pytest.approx(1)


def test_the_readme_example_names_no_kind_it_was_trained_on(chat):
    (answer,) = chat.add("A", "do you like the striped one?")
    assert (answer.referents, answer.description) == (["cat"], "the striped one")


def test_topic_supplies_the_noun(resolver):
    chat = resolver.conversation(PHOTOS, topic="paintings")
    assert whole(chat, "the dark one").description == "the dark painting"


def test_small_talk_has_no_mentions(chat):
    assert not play(
        chat, ["hey, how was your weekend?", "good, but it snowed all day", "", "see you at six"]
    )


def test_another_language_does_not_crash(chat):
    assert len(whole(chat, "猫の写真 🐈 İß").ranking) == 5


@pytest.mark.parametrize("partial", [True, False])
def test_unmarked_turns_inform_marked_ones(resolver, partial):
    text = "A: I like >>the rocket<<\nB: now look at the cup of coffee\nA: oh I love >>that one<<!"
    turns = [turn.model_copy(update={"partial": partial}) for turn in parse_transcript(text, "")]
    answers = resolver.resolve(Dialogue(turns=turns, images=IMAGES))
    assert [answer.referents for answer in answers] == [["rocket"], ["coffee"]]


def test_a_remark_on_an_image_is_no_new_antecedent(resolver):
    coffee = Mention(start=0, end=10, description="the coffee")
    it = Mention(start=37, end=39, description="the rocket fuel")
    turn = Turn(text="the coffee is my rocket fuel, I need it", mentions=[coffee, it])
    answers = resolver.resolve(Dialogue(turns=[turn], images=IMAGES), described=True)
    assert [answer.referents for answer in answers] == [["coffee"]] * 2


def test_not_and_other_never_return_the_same_one(resolver):
    chat = resolver.conversation({colour: shape(colour) for colour in ("red", "blue")})
    assert meant(chat, "no, not the red one") == [["blue"]]
    assert meant(chat, "show me the red one") == [["red"]]
    assert meant(chat, "and the other one?") == [["blue"]]
    assert whole(chat, "not that one").referents == ["red"]


def test_plurals_give_several_referents(resolver):
    images = {
        "r1": shape("red"),
        "r2": shape("red", 1),
        "b": shape("blue"),
        "g": shape("green"),
    }
    chat = resolver.conversation(images)
    assert [sorted(own) for own in meant(chat, "I want both red ones")] == [["r1", "r2"]]
    assert sorted(whole(chat, "the others").referents) == ["b", "g"]
    assert whole(chat, "the red one").status == "ambiguous"


def test_they_can_mean_one_photo_of_several_things(chat):
    whole(chat, "the rocket")
    assert [whole(chat, text).referents for text in ("the cat's eyes", "they")] == [["cat"]] * 2


def test_a_bot_is_told_when_to_ask_back(chat):
    assert whole(chat, "that one").status == "ambiguous"
    for text in ("the giraffe eating leaves", "it"):
        answer = whole(chat, text)
        assert (answer.status, answer.referents, len(answer.ranking)) == ("no_match", [], 5)


def test_a_correction_is_remembered_also_after_restoring(chat, resolver, tmp_path):
    first = whole(chat, "the tall one")
    other = next(name for name in ("coffee", "cat") if [name] != first.referents)
    assert chat.correct(first, other).referents == [other]
    assert whole(chat, "it").referents == [other]
    whole(chat, "the woman")
    chat.save(tmp_path / "chat.json")
    assert whole(resolver.restore(tmp_path / "chat.json"), "the tall one").referents == [other]


def test_candidates_come_and_go(resolver):
    chat = resolver.conversation({"coffee": IMAGES["coffee"]})
    assert whole(chat, "the cup").ranking == [("coffee", 1.0)]
    chat.add_images({"cat": Image.open(IMAGES["cat"])})
    assert whole(chat, "the cat").referents == ["cat"]
    chat.remove_images("cat", "coffee")
    assert whole(chat, "the cat").status == "no_match" and chat.images == []


@pytest.mark.parametrize("chosen, left", [("r1", "r2"), ("r2", "r1")])
def test_an_image_that_leaves_play_was_the_one_just_talked_of(resolver, chosen, left):
    chat = resolver.conversation({"r1": shape("red"), "r2": shape("red", 1), "b": shape("blue")})
    assert whole(chat, "the red one").status == "ambiguous"
    chat.add("B", "the blue one", mentions=[(0, 12)], candidates=[left, "b"])
    assert whole(chat, "the red one").referents == [chosen]


@pytest.mark.parametrize("again", ["it", "the cat", "the striped one"])
def test_removing_another_image_does_not_move_the_talk(chat, again):
    whole(chat, "the striped cat")
    chat.remove_images("rocket")
    answers = [whole(chat, text) for text in (again, "it", "the coffee", "the cat")]
    assert [a.referents for a in answers] == [["cat"], ["cat"], ["coffee"], ["cat"]]
    assert {a.status for a in answers} == {"resolved"}


def test_restored_chat_goes_on_as_the_original(chat, resolver, tmp_path):
    play(chat, SCRIPT[:3])
    chat.save(tmp_path / "chat.json")
    assert_same(play(resolver.restore(tmp_path / "chat.json"), SCRIPT[3:]), play(chat, SCRIPT[3:]))
    newer = json.loads((tmp_path / "chat.json").read_text()) | {"format_version": 99}
    (tmp_path / "chat.json").write_text(json.dumps(newer))
    with pytest.raises(DataError, match="upgrade"):
        resolver.restore(tmp_path / "chat.json")


def test_bad_input_changes_nothing(chat):
    with pytest.raises(DataError, match="no candidate called 'dog'"):
        chat.add("A", "the cat", candidates=["dog"])
    with pytest.raises(DataError, match="outside"):
        chat.add("A", "the cat", mentions=[(0, 99)])
    with pytest.raises(ImageError):
        chat.add_images({"new": shape("red"), "bad": b"junk"})
    assert whole(chat, "the cat").turn == 0 and chat.images == list(IMAGES)


def test_interrupted_turns_can_be_sent_again(resolver, monkeypatch):
    (dialogue,) = chats(1, length=6)
    expected = list(resolver.conversation(IMAGES).extend(dialogue.turns))
    chat, answer = resolver.conversation(IMAGES), Answerer._judge
    before = list(chat.extend(dialogue.turns[:2]))

    def interrupted(self, *rest):
        if self.talk.turn == 4:
            raise KeyboardInterrupt
        return answer(self, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Answerer, "_judge", interrupted)
        list(chat.extend(dialogue.turns[2:]))
    assert len(chat._describer.block.lines) == 2
    assert_same([*before, *chat.extend(dialogue.turns[2:])], expected)


def test_answers_ignore_names_order_gold_labels_and_later_turns(resolver):
    (dialogue,) = chats(1, length=6)
    expected = list(resolver.resolve(dialogue.model_copy(update={"images": IMAGES})))
    renamed = resolver.conversation({name[::-1]: path for name, path in reversed(IMAGES.items())})
    live = [
        answer
        for turn in dialogue.turns[:5]
        for answer in renamed.add(
            f"Mx {turn.speaker}", turn.text, mentions=[(m.start, m.end) for m in turn.mentions]
        )
    ]
    assert_same(live, expected[: len(live)])
    assert [a.ranking[0].image[::-1] for a in live] == [
        a.ranking[0].image for a in expected[: len(live)]
    ]


def test_conversations_are_isolated_across_threads(resolver):
    scripts = [SCRIPT[:2], SCRIPT[2:], SCRIPT[:2]]
    with ThreadPoolExecutor(3) as pool:
        results = list(
            pool.map(lambda script: play(resolver.conversation(PHOTOS), script), scripts)
        )
    assert [answers[1].referents for answers in results] == [["cat"], ["rocket"], ["cat"]]
    assert_same(results[0], results[2])


def test_state_stays_bounded_in_a_long_chat_with_many_candidates(tiny_resolver):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 4, 4, 3), np.uint8)
    images = {str(n): Image.fromarray(own) for n, own in enumerate(pixels)}
    chat = Resolver.from_pretrained(tiny_resolver).conversation(images)
    *_, last = chat.extend(chats(1, length=150)[0].turns)
    assert len(last.ranking) == 300 and last.turn > 140
    assert len(chat._describer.block.lines) <= 7
    assert max(map(len, chat.timeline.answerer.recollection.memory.groupings.each)) <= 32


def test_a_real_game_that_was_not_trained_on_is_mostly_right(resolver, data):
    game = read_dialogues(data / "photobook" / "train.jsonl.gz")[0]
    turns = [turn.model_copy(update={"mentions": turn.mentions or []}) for turn in game.turns]
    answers = resolver.resolve(game.model_copy(update={"turns": turns}))
    right = [
        a.ranking[0].image == m.referents[0]
        for a, (_, m) in zip(answers, game.labelled(), strict=True)
    ]
    assert np.mean(right) > 0.75


def test_a_conversation_in_format_1_still_opens_whole(resolver):
    """Never regenerate this file: it stands for what users have saved."""
    chat = resolver.restore(Path(__file__).with_name("conversation_v1.json"))
    answer = whole(chat, "the tall one")
    assert (chat.images, answer.turn, answer.referents) == (["cat", "coffee"], 1, ["coffee"])


def test_a_conversation_in_format_2_still_opens_whole(resolver):
    """Never regenerate this file either."""
    chat = resolver.restore(Path(__file__).with_name("conversation_v2.json"))
    answer = whole(chat, "it")
    assert (chat.images, answer.turn, answer.referents) == (["cat", "rocket"], 1, ["rocket"])


def test_with_no_topic_the_noun_comes_from_the_images(resolver):
    cat = Image.open(PHOTOS / "cat.jpg")
    chat = resolver.conversation({"a": cat, "b": cat.rotate(15), "c": cat.convert("L")})
    assert whole(chat, "the grey one").description == "the grey cat"
    chat.add_images(PHOTOS)
    assert "cat" not in whole(chat, "the tall one").description
