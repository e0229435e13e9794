import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlkit import DataError
from vlkit.data.chats.agos import read_agos
from vlkit.data.chats.transcript import parse_transcript
from vlkit.data.dialogue import MAX_TURN_LENGTH, name_images
from vlkit.data.dialogue_files import read_dialogues, scan_dialogues

CLEAN = "Ana: look at the dog wearing a beanie\nBen: oh I love >>that one<<!\n"


def said(text):
    turns = parse_transcript(text, "chat.txt")
    return [(turn.text, [turn.words_at(m) for m in turn.mentions or []]) for turn in turns]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("Ana", "[10:32] Ana María").replace("Ben", "[10:33:05 PM] Dr. Bén"),
        CLEAN.replace("Ana", "02/01/2027, 10:32 - Ana").replace("Ben", "02/01/2027, 10:33 - Ben"),
        CLEAN.replace("Ana:", "Ana (10:32):").replace("Ben: ", "Ben:"),
        CLEAN.replace("dog ", "dog\n    ").replace("that ", "that\n"),
        CLEAN.replace(">>that one<<", ">> that one <<"),
        CLEAN.replace("Ben", "Ana"),
        CLEAN.replace("Ben", "ben"),
        CLEAN.replace("Ana", "[Jan 2, 10:32] Ana").replace("Ben", "[Jan 2, 10:33] Ben"),
        CLEAN.replace("Ana: ", "").replace("Ben: ", ""),
    ],
)
def test_transcripts_as_people_save_them(text, tmp_path):
    (tmp_path / "chat.txt").write_bytes(text.encode())
    (dialogue,) = read_dialogues(tmp_path / "chat.txt")
    assert [turn.text for turn in dialogue.turns] == [
        "look at the dog wearing a beanie",
        "oh I love that one!",
    ]
    assert [[(m.start, m.end) for m in turn.mentions] for turn in dialogue.turns] == [
        [],
        [(10, 18)],
    ]


def test_colons_links_emoji_and_quotes_stay_in_the_message():
    text = "Ana: >> you said: see https://x.org/a at 10:30 😀 >>this<< :)\n"
    text += "http://y.org\nthe point is this: ok"
    message = (
        ">> you said: see https://x.org/a at 10:30 😀 this :) http://y.org the point is this: ok"
    )
    assert said(text) == [(message, ["this"])]


def test_without_marks_the_mentions_are_unknown():
    assert [turn.mentions for turn in parse_transcript("A: hi\nB: hello", "chat")] == [None, None]


words = st.text(st.characters(categories=["L", "N", "So"]), min_size=1, max_size=6)
pieces = st.lists(st.tuples(words, st.booleans()), min_size=1, max_size=6)


@given(st.lists(pieces, min_size=1, max_size=4))
def test_marks_give_their_exact_spans(turns):
    lines = (" ".join(f">>{w}<<" if marked else w for w, marked in turn) for turn in turns)
    expected = [
        (" ".join(w for w, _ in turn), [w for w, marked in turn if marked]) for turn in turns
    ]
    assert said("\n".join(f"Ana: {line}" for line in lines)) == expected


@given(st.text("ab :<>[]1\n", max_size=40))
def test_any_text_parses_or_names_its_line(text):
    try:
        assert all(mention.strip() for _, mentions in said(text) for mention in mentions)
    except DataError as error:
        assert str(error).startswith("chat.txt:")


def dialogue(**turn):
    return json.dumps({"images": {"a": "a.jpg"}, "turns": [{"text": "hello", **turn}]}) + "\n"


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("c.txt", "A: hi\n\nB: I like >>that", "c.txt:3: '>>' has no closing"),
        ("c.txt", "A: I like that<<", "c.txt:1: '<<' has no opening"),
        ("c.txt", "A: " + "x" * (MAX_TURN_LENGTH + 1), "c.txt:1: .*limit of 100,000"),
        (
            "c.jsonl",
            dialogue() + dialogue(mentions=[{"start": 2, "end": 9}]),
            "c.jsonl:2: .*outside",
        ),
        ("c.jsonl", dialogue(candidates=["z"]), "c.jsonl:1: .*unknown candidate 'z'"),
        ("c.jsonl", dialogue() + dialogue()[:-9] + "\n" + dialogue(), "c.jsonl:2: broken JSON"),
        ("c.json", '{"images": {}}', 'c.json:1: expected {"turns".*found the keys images'),
        ("c.json", " \n", "empty"),
    ],
    ids=range(8),
)
def test_errors_give_file_line_and_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=cause):
        read_dialogues(tmp_path / name)


@pytest.mark.parametrize("bad", [dialogue(candidates=["z"]), dialogue()[:-9] + "\n", "oops\n"])
def test_a_bad_dialogue_does_not_stop_the_rest(bad, tmp_path):
    (tmp_path / "c.jsonl").write_text(dialogue() + bad + dialogue())
    first, error, last = scan_dialogues(tmp_path / "c.jsonl")
    assert isinstance(error, DataError) and first.turns == last.turns and first.id != last.id
    assert last.images == {"a": tmp_path / "a.jpg"}


def test_object_array_and_lines_are_alike(tmp_path):
    record = json.loads(dialogue())
    for index, content in enumerate(
        [json.dumps(record, indent=2), json.dumps([record]), dialogue()]
    ):
        (tmp_path / f"{index}.json").write_text(content)
    first, *rest = (read_dialogues(path) for path in tmp_path.iterdir())
    assert len(first) == 1 and rest == [first, first]


def test_candidates_with_one_stem_are_both_kept():
    paths = map(Path, ["x/a.jpg", "y/a.jpg", "x/a.png", "x/b.jpg", "x/b.jpg"])
    assert list(name_images(paths)) == ["x/a.jpg", "y/a.jpg", "a.png", "b"]


def test_a_game_of_sorts(data):
    dialogues = read_agos(data / "agos", reduced=True)
    assert {d.topic for d in dialogues} == {"dogs", "cars", "pastries", "mobile phones"}
    single = [
        (d.turns[n], m)
        for d in dialogues
        if d.images
        for n, m in d.labelled()
        if len(m.referents) == 1
    ]
    assert len(single) == 537
    assert sum(mention.referents[0] in turn.candidates for turn, mention in single) == 525


def test_a_quote_with_a_heart_and_a_lone_colon_stay_text():
    assert said("Ana: >> the dog is nice I <<3 it") == [(">> the dog is nice I <<3 it", [])]
    lines = ["look at these: the red one", "and the blue one", "ok"]
    assert [text for text, _ in said("\n".join(lines))] == lines


def test_files_in_a_folder_keep_their_dialogues_and_images_apart(tmp_path):
    for name in ("x.json", "y.json"):
        (tmp_path / name).write_text(dialogue(text="half an emoji \ud83d"))
    first, second = read_dialogues(tmp_path, {"a": Path("other/a.jpg")})
    assert (first.id, second.id) == ("x:1", "y:1") and list(first.images) == ["a", "other/a.jpg"]
    assert first.turns[0].text == "half an emoji \ufffd"
