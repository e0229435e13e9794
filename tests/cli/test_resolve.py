import io
import json
import sys

import pytest

from tests.samples import COLOURS, PHOTOS, ROOT, chats, shape


@pytest.fixture
def dialogues(tmp_path):
    images = {colour: f"{colour}.png" for colour in COLOURS}
    for colour, name in images.items():
        shape(colour).save(tmp_path / name)
    lines = (json.dumps(chat.model_dump() | {"images": images}) for chat in chats(3, length=6))
    (tmp_path / "chats.jsonl").write_text("\n".join(lines))
    return tmp_path / "chats.jsonl"


@pytest.fixture
def resolve(vlkit, tiny_resolver):
    return lambda *arguments: vlkit(
        "resolve", *arguments, "--model", tiny_resolver, "--format", "jsonl"
    )


def test_the_example_chat(vlkit, tmp_path):
    arguments = ROOT / "examples" / "chat.txt", "--images", PHOTOS, "--html", tmp_path / "page.html"
    result = vlkit("resolve", *arguments, "--format", "jsonl")
    expected = "astronaut astronaut cat cat coffee photographer rocket".split()
    assert [record["referents"] for record in result.records] == [[name] for name in expected]
    assert result.records[4]["description"] == "the one with the spoon"
    keys = "dialogue turn start end mention description status referents ranking".split()
    assert list(result.records[0]) == keys and result.code == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "love <mark>that one</mark>" in page and page.count("data:image/jpeg") == 5


def test_bad_dialogues_and_images_are_named_and_the_rest_go_on(resolve, dialogues):
    dialogues.write_text('{"turns": 3}\n' + dialogues.read_text())
    dialogues.with_name("blue.png").write_text("junk")
    result = resolve(dialogues)
    assert (
        result.code == 1 and "chats.jsonl:1" in result.err and "blue.png: not a JPEG" in result.err
    )
    assert {len(record["ranking"]) for record in result.records} == {2}
    assert len({record["dialogue"] for record in result.records}) == 3


def test_a_transcript_without_images_says_what_to_do(resolve):
    result = resolve(ROOT / "examples" / "chat.txt")
    assert result.code == 2 and "--images" in result.err


def test_resume_loses_and_repeats_nothing(resolve, dialogues, tmp_path):
    resolve(dialogues, "-o", out := tmp_path / "out.jsonl")
    whole = out.read_text()
    out.write_text(whole[: len(whole) // 2])
    assert resolve(dialogues, "-o", out, "--resume").code == 0

    def without_noise(text):
        return [
            json.loads(line, parse_float=lambda x: round(float(x), 3)) for line in text.splitlines()
        ]

    assert without_noise(out.read_text()) == without_noise(whole)


def test_live_chat_on_standard_input(resolve, dialogues, monkeypatch):
    lines = [
        "Ana: I like >>the red box<<",
        "{broken",
        json.dumps({"add_images": {"new": str(dialogues.with_name("blue.png"))}}),
        json.dumps({"text": "that one", "mentions": [{"start": 0, "end": 8}]}),
        json.dumps({"correct": {"turn": 1, "start": 0, "image": "new"}}),
    ]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    result = resolve("-", "--images", dialogues.with_name("red.png"), "--acknowledge")
    assert [record.get("done") for record in result.records] == [None, 1, 2, 3, None, 4, None, 5]
    assert "broken JSON" in result.records[2]["error"] and result.code == 1
    assert result.records[6]["referents"] == ["new"]


def test_answers_are_scored_and_missing_dialogues_named(vlkit, resolve, dialogues, tmp_path):
    records = resolve(dialogues, "--method", "plain").records
    arguments = (
        "evaluate",
        "references",
        "--predictions",
        tmp_path / "p.jsonl",
        "--references",
        dialogues,
    )
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, records)))
    (scores,) = vlkit(*arguments, "--format", "json").records
    assert scores["span_f1"] == 1 and scores["unanswered"] == 0 and 1 / 3 <= scores["mrr"] <= 1
    (tmp_path / "p.jsonl").write_text(json.dumps(records[0]))
    assert "chat-1, chat-2" in vlkit(*arguments).err
    assert "1 of 3 dialogues" in vlkit(*arguments, "--subset").err
