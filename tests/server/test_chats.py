import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.serving import as_reply, png, turn, until
from vlkit.server.state import State

WORDS = ["the red box", "it", "the blue one", "that one", "the green box"]


def id_of(chat):
    return chat.rpartition("/")[2]


def test_answers_are_the_librarys_though_the_chat_keeps_leaving_memory(serve, library_chat):
    client = serve(live_chats=1)
    chat, other = client.chat(), client.chat(["black"])
    for number, words in enumerate(WORDS):
        expected = library_chat.extend([turn(words)])
        assert client.say(chat, turn(words)).json() == as_reply(id_of(chat), expected)
        if number == 1:
            fixed = client.ok(
                "POST", f"{chat}/corrections", json={"turn": 0, "start": 7, "image": "blue"}
            )
            assert fixed == as_reply(id_of(chat), [library_chat.correct_at(0, 7, "blue")])
        if number == 2:
            library_chat.remove_images("red")
            assert client.ok("DELETE", f"{chat}/images/red") == {"images": ["blue", "green"]}
        (apart,) = client.say(other, turn()).json()["mentions"]
        assert (apart["turn"], len(apart["ranking"])) == (number, 1)
        assert list(client.service.chats.live) == [id_of(other)]


def test_an_idle_chat_leaves_memory_unprompted(serve):
    client = serve(idle_seconds=0.2)
    chat, live = client.chat(topic="boxes"), client.service.chats.live
    until(lambda: not vars(live)["_Cache__data"])  # any public look would itself expire it
    assert client.ok("GET", chat)["topic"] == "boxes"


def test_a_turn_adds_to_the_state_without_rewriting_it(client, tmp_path):
    chat = client.chat()
    for _ in range(12):
        client.say(chat, turn())
    with sqlite3.connect(tmp_path / "state" / "chats.sqlite") as database:
        histories = [row[0] for row in database.execute("SELECT history FROM parts")]
    assert [history.count("I like") for history in histories[-12:]] == [1] * 12


def test_concurrent_turns_get_a_number_each_and_retries_apply_once(client):
    chat = client.chat()
    with ThreadPoolExecutor(8) as pool:
        replies = list(
            pool.map(lambda n: client.say(chat, turn(), f"key {n % 4}").json(), range(12))
        )
    assert replies == replies[:4] * 3
    assert sorted(reply["mentions"][0]["turn"] for reply in replies[:4]) == [0, 1, 2, 3]
    assert client.ok("GET", chat)["turns"] == 4


def test_a_key_belongs_to_one_request_of_one_chat(client):
    chat, other = client.chat(), client.chat()
    assert client.say(chat, turn(about=["nothing"]), "key").status_code == 422  # spends no key
    assert client.say(chat, turn(), "key").status_code == 200
    assert "Idempotency-Key" in client.say(chat, turn("it"), "key").json()["error"]
    assert client.say(other, turn(), "key").json()["mentions"][0]["dialogue"] == id_of(other)


def test_a_turn_that_cannot_be_stored_did_not_happen(client, monkeypatch):
    def full(*arguments, **options):
        raise sqlite3.OperationalError("database or disk is full")

    chat = client.chat()
    with monkeypatch.context() as patch:
        patch.setattr(State, "add", full)
        assert client.say(chat, turn()).status_code == 503
    assert client.say(chat, turn()).json()["mentions"][0]["turn"] == 0


def test_catalogue_pictures_join_when_they_are_named(serve, shop, heads):
    client, first = serve(shop), turn(shown=[["p1", None], ["p0"]])
    chat = client.chat([])
    assert client.say(chat, turn(shown=["p2", "broken"])).status_code == 422
    assert client.ok("GET", chat)["images"] == []
    own = heads[1].conversation(
        {f"p{n}": {"path": shop / f"p{n}.png", "fields": {"price": 10 + n}} for n in (0, 1)}
    )
    assert client.say(chat, first).json() == as_reply(id_of(chat), own.extend([first]))
    assert client.service.chats.live[id_of(chat)].timeline.history.events[1].fields == {
        "p0": {"price": 10},
        "p1": {"price": 11},
    }
    assert client.say(chat, turn(about="p2")).json()["mentions"][0]["referents"] == ["p2"]


def test_only_the_catalogues_pictures_can_be_read(serve, shop):
    client = serve(shop)
    listed = client.ok("GET", "/v1/catalogue?offset=1&limit=1")
    assert listed == {"total": 3, "images": [{"name": "p1", "fields": {"price": 11}}]}
    assert client.get("/v1/catalogue/p0").content.startswith(b"\xff\xd8")
    assert client.get(f"/v1/catalogue/{shop}/p0.png").status_code == 404
    assert client.say(client.chat([]), turn(shown=[str(shop / "p0.png")])).status_code == 422
    (shop / "p0.png").unlink()
    gone = client.say(client.chat([]), turn(shown=["p0"]))
    assert gone.status_code == 409 and str(shop) not in gone.text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf_8_can_be_listed_and_named(serve, tmp_path):
    (file := tmp_path / "caf\udce9.png").write_bytes(png("red"))
    client = serve(file)
    (listed,) = client.ok("GET", "/v1/catalogue")["images"]
    assert client.say(client.chat([]), turn(shown=[listed["name"]])).status_code == 200


def test_a_put_replaces_a_picture_only_with_another_good_one(client):
    chat = client.chat([])

    def put(image, fields):
        form = {"files": {"image": image}, "data": {"fields": fields}}
        status = client.put(f"{chat}/images/a/b", **form).status_code
        events = client.service.chats.live[id_of(chat)].timeline.history.events
        return status, len(events), events[-1].fields["a/b"]

    assert put(png("red"), '{"price": 5}') == (200, 2, {"price": 5})
    assert put(png("red"), '{"price": 5}') == (200, 2, {"price": 5})
    for image, fields in [(b"junk", "{}"), (png("red"), "[5]"), (png("red"), "{")]:
        assert put(image, fields) == (422, 2, {"price": 5})
    assert put(png("red"), '{"price": 6}') == (200, 4, {"price": 6})
    assert put(png("blue"), '{"price": 6}') == (200, 6, {"price": 6})


def test_deleting_leaves_nothing_in_any_file(serve, tmp_path):
    client = serve()
    chat, kept = client.chat([], topic="quokkas"), client.chat()
    form = {"files": {"image": png("red", 7)}, "data": {"fields": '{"a": "quokka"}'}}
    client.ok("PUT", f"{chat}/images/quokka", **form)
    client.say(chat, turn("the quokka"), "quokka")

    def holders():
        files = filter(lambda path: path.is_file(), tmp_path.rglob("*"))
        return [path for path in files if b"quokka" in path.read_bytes()]

    assert holders()
    assert client.delete(chat).status_code == 204
    assert not holders()
    assert client.say(chat, turn("the quokka"), "quokka").status_code == 404
    assert client.delete(chat).status_code == 404
    assert client.say(kept, turn()).status_code == 200


def test_a_chat_from_another_backbone_is_refused_and_can_be_deleted(serve, tmp_path):
    chat = serve().chat([])
    with sqlite3.connect(tmp_path / "state" / "chats.sqlite") as database:
        database.execute("UPDATE parts SET history = json_set(history, '$.backbone', 'other')")
    client = serve()
    refused = client.say(chat, turn())
    assert refused.status_code == 409 and "another backbone" in refused.json()["error"]
    assert client.delete(chat).status_code == 204
