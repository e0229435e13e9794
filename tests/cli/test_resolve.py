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


@pytest.fixture
def live(resolve, dialogues, monkeypatch):
    """Each line's records, and its error if it was refused."""

    def run(*lines, encoding="utf-8"):
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(encoding, "surrogatepass")))
        )
        replies, own = [], []
        for record in resolve("-", "--images", dialogues.parent, "--acknowledge").records:
            if "done" in record:
                replies, own = [*replies, record.get("error", own)], []
            else:
                own.append(record)
        return replies

    return run


def turn(text, **keys):
    return {"text": text, "mentions": [{"start": 0, "end": len(text)}], **keys}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_live_chat_may_be_utf_16_and_a_bad_line_fails_alone(live, encoding):
    first, bad, last = "Zoë: 上 >>the red box<<\r", "Ben: \udc00", "Ben: >>it<<"
    replies = live("\ufeff" + first, bad, last, encoding=encoding)
    assert replies.pop(1) == "not UTF-8 text" and replies == live(first, last)
    assert [answer["start"] for (answer,) in replies] == [2, 0]


def test_named_conversations_know_nothing_of_each_other(live):
    other = {"conversation": "other-user"}
    ana = [turn("the box"), {"correct": {"turn": 0, "start": 0, "image": "blue"}}]
    (alone,) = live(own := turn("the box", **other))
    *_, first, anas, _, again = live(
        *ana, {"remove_images": ["red"]}, own, turn("the box"), {"end": True, **other}, own
    )
    assert first == again == alone and alone[0]["dialogue"] == "other-user"
    assert [anas[0][key] for key in ("dialogue", "turn", "referents")] == ["stdin", 1, ["blue"]]


@pytest.mark.parametrize(
    "line, cause",
    [
        (turn("it", chat_id=2), "'chat_id' has changed"),
        (turn("it", chat_id=1, conversationId="b"), "'conversationId' has changed"),
        (turn("it", conversation=None), "must be a text"),
        (turn("it", chat_id=1, remove_images=["red"]), "a line each"),
        ('{"remove_images": ["red"]} {"remove_images": ["blue"]}', "one JSON object"),
        ({"remove_images": ["red"], "add_images": {"new": "missing.png"}}, "missing.png"),
        ({"remove_images": ["red"], "correct": {"turn": 0, "start": 3, "image": "red"}}, "at 3"),
    ],
)
def test_a_refused_line_changes_nothing(live, line, cause):
    first, last = turn("the box", chat_id=1), turn("it", chat_id=1)
    _, error, answers = live(first, line, last)
    assert cause in error and answers == live(first, last)[1] and len(answers[0]["ranking"]) == 3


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
    assert scores["span_f1"] == 1 and scores["unanswered"] == 0
    gold = [m.referents for chat in chats(3, length=6) for _, m in chat.labelled()]
    ranks = [
        1 + [entry["image"] for entry in record["ranking"]].index(referents[0])
        for record, referents in zip(records, gold, strict=True)
        if len(referents) == 1
    ]
    assert {*ranks} == {1, 2, 3}
    assert scores["mrr"] == pytest.approx(sum(1 / rank for rank in ranks) / len(ranks), abs=1e-4)
    (tmp_path / "p.jsonl").write_text(json.dumps(records[0]))
    assert "chat-1, chat-2" in vlkit(*arguments).err
    assert "1 of 3 dialogues" in vlkit(*arguments, "--subset").err
