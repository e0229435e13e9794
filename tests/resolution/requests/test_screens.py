"""The bundled resolver on chats about a screen, end to end."""

import json
import shutil

import pytest

from benchmarks.screen_chats import outcomes
from tests.samples import PHOTOS, ROOT, shape
from vlkit import DataError, Resolver, read_dialogues

FOUR = ["astronaut", "cat", "coffee", "rocket"]
(SHOP,) = read_dialogues(ROOT / "examples" / "shop.json")
SHOP_ANSWERS = {1: ["cat"], 2: ["cat"], 3: ["cat"], 4: ["astronaut", "rocket"], 5: [], 6: FOUR[:3]}


def images(names=FOUR):
    return {name: PHOTOS / f"{name}.jpg" for name in names}


def picked(answers):
    return sorted({name for answer in answers for name in answer.referents})


def last(chat, *texts):
    return [chat.add("AB"[number % 2], text) for number, text in enumerate(texts)][-1]


def by_turn(records):
    turns = ((own["turn"], own["referents"]) for own in records if own["turn"])
    return {turn: sorted(referents) for turn, referents in turns}


@pytest.fixture(params=["no screen", "a screen"])
def four(request, resolver):
    chat = resolver.conversation(images())
    if request.param == "a screen":
        chat.add("bot", "Hello.", shown=FOUR)
    return chat


@pytest.fixture
def colours(resolver):
    prices = {"red": "$1,299.00", "green": 80, "blue": "95", "yellow": None}
    chat = resolver.conversation(
        {name: {"path": shape(name), "fields": {"price": price}} for name, price in prices.items()}
    )
    chat.add("bot", "Hello.", shown=[["green", "red"], ["yellow", "blue"]])
    return chat


@pytest.mark.parametrize(
    "texts, meant",
    [
        (["delete everything except the cat"], ["astronaut", "coffee", "rocket"]),
        (["all but the cat"], ["astronaut", "coffee", "rocket"]),
        (["cat"], ["cat"]),
        (["Do you mean the rocket?", "yes"], ["rocket"]),
        (["The cat or the rocket?", "rocket"], ["rocket"]),
        (["The rocket or the cat?", "the first"], ["rocket"]),
        (["The cat or the rocket?", "both"], ["cat", "rocket"]),
        (["The cat or the rocket?", "neither"], []),
        (["The cat is called Luna.", "i like the rocket", "how old is Luna?"], ["cat"]),
        (["the rocket is $50 and the cat is $10", "the cheaper one"], ["cat"]),
    ],
)
def test_what_must_hold(four, texts, meant):
    answers = last(four, *texts)
    assert picked(answers) == meant and all(own.status == "resolved" for own in answers)


@pytest.mark.parametrize(
    "text", ["the purple ones", "both giraffe photos", "is there one with a lion", "any dogs?"]
)
def test_what_no_picture_shows_is_no_match(four, text):
    assert [(own.status, own.referents) for own in four.add("A", text)] == [("no_match", [])]


@pytest.mark.parametrize("mentions", [None, [(12, 14)]])
def test_it_never_moves_on_from_a_removed_picture(four, mentions):
    four.add("A", "i like the cat")
    four.remove_images("cat")
    assert [own.status for own in four.add("A", "how much is it", mentions=mentions)] == [
        "no_match"
    ]


def test_this_one_is_a_picture_that_has_just_come(resolver):
    chat = resolver.conversation(images())
    chat.add("A", "i like the cat")
    chat.add_images(images(["photographer"]))
    assert picked(chat.add("A", "what about this one?")) == ["photographer"]
    assert picked(chat.add("A", "I love it")) == ["photographer"]


@pytest.mark.parametrize("text", ["the second one", "the last one"])
def test_a_place_without_a_screen_is_ambiguous(resolver, text):
    assert [own.status for own in resolver.conversation(images()).add("A", text)] == ["ambiguous"]


def test_a_pair_of_shoes_is_one_picture(resolver):
    chat = resolver.conversation({c: shape(c) for c in ("red", "green", "blue")}, topic="shoes")
    assert picked(chat.add("A", "I'll take the red shoes")) == ["red"]


def test_correcting_the_other_red_one_does_not_pin_the_red_one(resolver):
    chat = resolver.conversation({"red": shape("red"), "blue": shape("blue")})
    (answer,) = chat.add("A", "the other red one", mentions=[(0, 17)])
    chat.correct(answer, "blue")
    assert chat.timeline.answerer.recollection.corrected == {}


@pytest.mark.parametrize(
    "topic, noun", [("cookies", "cookie"), ("ties", "tie"), ("buses", "bus"), ("jeans", "jeans")]
)
def test_a_topic_gives_an_english_noun(resolver, topic, noun):
    chat = resolver.conversation({"red": shape("red"), "blue": shape("blue")}, topic=topic)
    assert chat.add("A", "I like the red one")[0].description == f"the red {noun}"
    assert chat.add("A", "the red ones", mentions=[(0, 12)])[0].description == f"the red {topic}"


@pytest.mark.parametrize(
    "text, meant",
    [
        ("bottom left pls", ["yellow"]),
        ("what's the one under the red one", ["blue"]),
        ("which is the most expensive", ["red"]),
        ("the second cheapest", ["blue"]),
        ("show me anything under $100", ["blue", "green"]),
        ("the top row apart from the green one", ["red"]),
        ("thanks, that's all for today", []),
    ],
)
def test_places_and_fields(colours, text, meant):
    assert picked(colours.add("user", text)) == meant


def test_a_picture_is_a_candidate_from_when_it_is_shown(resolver):
    chat = resolver.conversation(images())
    chat.add("bot", "Hello.", shown=["cat", "coffee"])
    assert [own.status for own in chat.add("user", "I want the rocket")] == ["no_match"]
    chat.add("bot", "More.", shown=["rocket", "astronaut"])
    assert picked(chat.add("user", "I want the rocket and the cat")) == ["cat", "rocket"]


def test_a_set_with_a_doubtful_exception_is_not_resolved(resolver):
    chat = resolver.conversation({"a": shape("red"), "b": shape("red", 1), "c": shape("blue")})
    for text in ("delete all except the red one", "delete all except the giraffe"):
        assert [own.status for own in chat.add("A", text)] == ["ambiguous"]


@pytest.mark.parametrize("key", ["shown", "about"])
def test_an_unknown_picture_is_refused_and_changes_nothing(colours, key):
    before = colours.to_bytes()
    with pytest.raises(DataError, match="no candidate called 'pink'"):
        colours.add("bot", "Look.", **{key: ["red", "pink"]})
    assert colours.to_bytes() == before and picked(colours.add("user", "top left")) == ["green"]


def test_a_click_needs_no_words(colours):
    assert colours.add("user", "", about=["blue"]) == []
    assert picked(colours.add("user", "does it come in a box?")) == ["blue"]


def test_a_correction_moves_what_follows_and_survives_restoring(colours, resolver):
    (answer,) = colours.add("user", "I like the sunny one")
    assert colours.correct(answer, "green").referents == ["green"]
    restored = resolver.restore(colours.to_bytes())
    assert picked(restored.add("user", "and the one below it?")) == ["yellow"]
    assert picked(restored.add("user", "back to the sunny one")) == ["green"]


def test_live_answers_equal_those_of_a_file(resolver):
    whole = list(resolver.resolve(SHOP))
    fields = {
        name: {"path": p, "fields": SHOP.image_fields[name]} for name, p in SHOP.images.items()
    }
    chat, live = resolver.conversation(dict(reversed(fields.items()))), []
    for turn in SHOP.turns:
        live += chat.add(turn.speaker, turn.text, shown=turn.shown, about=turn.about)
        chat = resolver.restore(chat.to_bytes())
    assert live == whole and by_turn(map(vars, whole)) == SHOP_ANSWERS


def test_fields_come_from_a_folder_and_the_page_shows_the_screen(vlkit, tmp_path):
    folder = shutil.copytree(PHOTOS, tmp_path / "prints")
    rows = (f"{name}.jpg;${own['price']:.2f}" for name, own in SHOP.image_fields.items())
    (folder / "metadata.csv").write_text("\n".join(["file_name;Price", *rows]))
    turns = [turn.model_dump(exclude_none=True) for turn in SHOP.turns]
    (chat := tmp_path / "chat.json").write_text(json.dumps({"turns": turns}))
    page = tmp_path / "page.html"
    result = vlkit("resolve", chat, "--images", folder, "--format", "jsonl", "--html", page)
    assert by_turn(result.records) == SHOP_ANSWERS
    assert page.read_text().count('aria-label="The screen"') == len(turns)


def test_the_plain_method_reads_no_requests():
    chat = Resolver.from_pretrained(method="plain").conversation(images())
    chat.add("bot", "Hello.", shown=["cat", "rocket"])
    (answer,) = chat.add("user", "the cat", mentions=[(0, 7)])
    assert answer.referents == ["cat"] and len(answer.ranking) == 2


def test_the_bundled_model_keeps_its_score_on_held_out_chats(resolver, data, tmp_path):
    lines = (ROOT / "recipes" / "reader" / "held_out_chats.jsonl").read_text("utf-8").splitlines()
    (chats := tmp_path / "chats.jsonl").write_text("\n".join(lines[:10]), "utf-8")
    found = list(outcomes(resolver, chats, data))
    assert sum(own.is_right for own in found) > 0.7 * len(found) > 50
