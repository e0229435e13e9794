import json

import pytest

from vlkit import DataError
from vlkit.data.chats.transcript import parse_line
from vlkit.data.dialogue_files import read_dialogues

CLEAN = [("Ana", "idea: the café one"), ("Ben Ode", "no, the dog"), ("Ana", "ok")]
TURNS = [{"speaker": speaker, "text": text} for speaker, text in CLEAN]
MESSAGES = [{"role": speaker, "content": text} for speaker, text in CLEAN]
SYSTEM = {"role": "system", "content": "Be brief."}
PICTURE = {"type": "image_url", "image_url": {"url": "a.jpg"}}


def each(template):
    return "".join(template.format(who=who, text=text) + "\n" for who, text in CLEAN)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(name, content, folder, encoding="utf-8"):
    (folder / name).write_bytes(content.encode(encoding))
    return read_dialogues(folder / name)


def spoken(dialogue):
    return [(turn.speaker, turn.text) for turn in dialogue.turns]


@pytest.mark.parametrize(
    "stamp",
    [
        "1/4/27, 9:03\u202fPM -",
        "4/1/27, 9:03\xa0p.\xa0m. -",
        "04.01.27, 21:03 -",
        "04.01.27, 9:03 nachm. -",
        "04/01/2027 à 21:03 -",
        "2027-01-04 21 h 03 -",
        "04/01/27, 9:03 da tarde -",
        "4.1.2027 klo 21.03 -",
        "2027/1/4 下午9:03 -",
        "2027. 1. 4. 오후 9:03 -",
        "٤\u200f/١\u200f/٢٠٢٧، ٩:٠٣ م -",
        "[04/01/2027, 21:03:11]",
        "[4/1/27, 9:03:11 p.\u202fm.]",
        "[21:03, 04/01/2027]",
        "[9:03 p. m., 4/1/2027]",
    ],
)
def test_whatsapp_in_any_locale_gives_what_people_wrote(stamp, tmp_path):
    bodies = [
        "Los mensajes están cifrados de extremo a extremo.",
        'Ana created group "Trip: day one"',
        "Ana: idea: the café one",
        "Ben Ode: <Multimedia omitido>",
        "Ana added Carla",
        "Ben Ode: IMG-20270104-WA0001.jpg (archivo adjunto)\nno, the\ndog",
        "Ana changed the group description to:\nour photos",
        "Ana: This message was deleted",
        "Ana: ok <This message was edited>",
    ]
    (chat,) = read("c.txt", "".join(f"{stamp} {body}\n" for body in bodies), tmp_path)
    assert spoken(chat) == CLEAN


def test_what_an_iphone_adds_is_left_out(tmp_path):
    text = """[04.01.27, 21:03:11] Familie:\xa0\u200eNachrichten sind verschlüsselt.
\u200e[04.01.27, 21:03:20] Ana: \u200eBild weggelassen
\u200e[04.01.27, 21:03:21] ~\u202fAna: >>this<< \u200e<Anhang: 1.jpg>
[04.01.27, 21:04:01] \u202a+44 7700 900123\u202c: <3 a.jpg (the red one)"""
    (chat,) = read("c.txt", text, tmp_path)
    assert spoken(chat) == [("Ana", "this"), ("+44 7700 900123", "<3 a.jpg (the red one)")]
    assert chat.turns[0].mentions[0].end == 4


SHAPES = {
    "slack.txt": each("{who}  9:03 PM\n{text}\n2 replies"),
    "slack-browser.txt": each("{who}\n  9:03 PM\n{text} (edited)"),
    "slack-brackets.txt": each("{who} [9:03 PM]\n{text}"),
    "discord.txt": each("{who} — Today at 9:03 PM\n{text}\nImage"),
    "discord-dated.txt": each("{who} — 01/04/2027 21:03\n{text}"),
    "teams.txt": each("[Yesterday 9:03 PM] {who}\n{text}\n like 1"),
    "teams-new.txt": each("{who} 1/4/2027 9:03 PM\n{text}"),
    "telegram.txt": each("{who}, [04.01.2027 21:03]\n{text}\n"),
    "textedit.rtf": "{\\rtf1\\ansi{\\fonttbl\\f0 Helvetica;}\n\\f0 "
    + each("{who}: {text}\\").replace("é", "\\'e9")
    + "}",
    "chat.csv": "speaker,text\n" + each('{who},"{text}"'),
    "unquoted.csv": "role,content\nsystem,Be brief.\n" + each("{who},{text}"),
    "excel.csv": "Our chat;;\n;;\nMessage;Time;Author\n" + each("{text};9:03;{who}"),
    "excel.txt": "speaker\ttext\n" + each("{who}\t{text}"),
    "transcript.csv": each("{who}: {text}"),
    "turns.jsonl": lines(TURNS),
    "turns.json": json.dumps(TURNS, indent=2),
    "roles.jsonl": lines([SYSTEM, *MESSAGES]),
    "messages.jsonl": lines([{"messages": [SYSTEM, *MESSAGES]}]),
    "nested.json": json.dumps([MESSAGES]),
    "sharegpt.json": json.dumps({"conversations": [{"from": w, "value": t} for w, t in CLEAN]}),
    "parts.json": json.dumps(
        {
            "messages": [
                {"role": "assistant", "content": None, "tool_calls": []},
                {"role": "tool", "content": "{}"},
                *({"role": w, "content": [PICTURE, {"type": "text", "text": t}]} for w, t in CLEAN),
            ]
        }
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", SHAPES)
def test_every_shape_gives_the_clean_chat(name, encoding, tmp_path):
    (chat,) = read(name, SHAPES[name].replace("\n", "\r\n"), tmp_path, encoding)
    assert spoken(chat) == CLEAN


def test_times_in_a_pasted_message_stay_in_it(tmp_path):
    text = "Ana  9:03 PM\nok.  see you at 9:30\n9:04\nwhen?\nBen  9:05 PM\n9:30\n"
    (chat,) = read("c.txt", text, tmp_path)
    assert spoken(chat) == [("Ana", "ok.  see you at 9:30"), ("Ana", "when?"), ("Ben", "9:30")]


@pytest.mark.parametrize("name", ["Silva, Ana", "van Dijk, Ana María", "Dr. Smith, DDS"])
def test_a_name_may_hold_a_comma(name, tmp_path):
    (chat,) = read("c.txt", f"Ben: hi\nwell, I think: no\n{name}: yes", tmp_path)
    assert spoken(chat) == [("Ben", "hi well, I think: no"), (name, "yes")]
    assert parse_line(f"{name}: yes", "stdin", 1).speaker == name
    assert parse_line("ok, I think: yes", "stdin", 1).speaker is None


@pytest.mark.parametrize("text", ["cats>>dogs", "cats>>>dogs", "1<<3", "mice<<<rats"])
def test_arrows_between_words_are_text(text, tmp_path):
    (chat,) = read("c.txt", f"Ana: {text} and >>that<<", tmp_path)
    (turn,) = chat.turns
    assert turn.text == f"{text} and that" and list(map(turn.words_at, turn.mentions)) == ["that"]


@pytest.mark.parametrize(
    "name, content",
    [
        ("c.csv", "conversation_id,text\nx,a\ny,b\nx,c\n"),
        ("c.jsonl", lines({"conversation": key, "text": t} for key, t in ("xa", "yb", "xc"))),
    ],
)
def test_conversations_in_one_log_stay_apart(name, content, tmp_path):
    chats = read(name, content, tmp_path)
    assert {c.id: [turn.text for turn in c.turns] for c in chats} == {"x": ["a", "c"], "y": ["b"]}


def test_each_line_of_messages_is_a_dialogue(tmp_path):
    assert list(map(spoken, read("c.jsonl", lines([MESSAGES] * 2), tmp_path))) == [CLEAN] * 2


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("c.json", '{"log": []}', 'expected {"turns".*"messages".*found the keys log'),
        ("c.json", '{"turns": ["hi"]}', 'expected {"turns"'),
        ("c.json", '{"messages": [{"role": "user", "said": "hi"}]}', "found the keys role, said"),
        ("c.jsonl", lines(TURNS) + '{"who": "Ana"}', "c.jsonl:4: expected"),
        ("c.jsonl", '{"text": \n' + lines(TURNS), "c.jsonl:1: broken JSON"),
        ("c.csv", "who,what\nAna,hi", "expected a header such as speaker,text"),
        ("c.csv", 'speaker,text\nAna,"hi\nBen,ho\n', "c.csv:2: a quotation mark"),
        ("c.csv", "speaker,text\n", "no messages"),
    ],
    ids=range(8),
)
def test_any_other_shape_is_told_the_expected_one(name, content, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        read(name, content, tmp_path)


def test_a_folder_gives_its_chats_and_not_its_other_tables(tmp_path):
    files = {"a.csv": "chat.csv", "a.txt": "slack.txt", "b.rtf": "textedit.rtf"}
    for name, shape in files.items():
        (tmp_path / name).write_text(SHAPES[shape], "utf-8")
    (tmp_path / "metadata.csv").write_text("file_name,text\na.jpg,A dog\n")
    found = {chat.id: spoken(chat) for chat in read_dialogues(tmp_path)}
    assert found == {"a.csv": CLEAN, "a": CLEAN, "b": CLEAN}


@pytest.mark.parametrize("key", ["conversationId", "Chat_ID", "session", "dialog-id"])
def test_two_users_chats_in_one_log_stay_apart(tmp_path, key):
    rows = [{"speaker": "user", "text": "hi", key: name} for name in ("ana", "ben", "ana")]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = [rows[0].keys(), *(row.values() for row in rows)]
    (tmp_path / "log.csv").write_text("\n".join(map(",".join, table)))
    for path in tmp_path.iterdir():
        assert {chat.id: len(chat.turns) for chat in read_dialogues(path)} == {"ana": 2, "ben": 1}
