"""Access, limits and logs."""

import http.client
import logging

import pytest

from tests.server.serving import png, turn
from vlkit import Conversation, DataError
from vlkit.server.access import Access, read_key


def test_other_sites_pages_cannot_drive_it(serve):
    client = serve(access=Access(hosts=["proxy.example"], origins=["https://app.example"]))
    for headers, status in [
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example", "Origin": "http://localhost.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": client.url}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "proxy.example", "Origin": "https://proxy.example"}, 200),
        ({"Origin": "https://app.example"}, 200),
    ]:
        reply = client.post("/v1/conversations", headers=headers)
        assert reply.status_code == status, headers
    assert reply.headers["Access-Control-Allow-Origin"] == "https://app.example"


def test_an_address_is_a_known_host_only_beyond_loopback():
    wide = Access("0.0.0.0", "key")
    assert wide.knows_host("192.0.2.7:8000") and not wide.knows_host("other.example")
    assert not Access().knows_host("192.0.2.7:8000")


def test_the_key_guards_all_but_health_and_the_page(serve):
    client = serve(access=Access(key="sesame"))
    for path in ("/", "/page/main.js", "/health", "/openapi.json"):
        assert client.get(path).status_code == 200
    for given, status in [(b"", 401), (b"Bearer s\xe9", 401), (b"Basic sesame", 401)]:
        assert client.get("/v1/catalogue", headers={"Authorization": given}).status_code == status
    assert client.caption(png("red")).status_code == 401
    client.ok("GET", "/v1/catalogue", headers={"Authorization": "Bearer sesame"})


def test_the_key_comes_from_a_file_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("VLKIT_API_KEY", "one")
    (file := tmp_path / "key").write_text("two\n")
    assert (read_key(None), read_key(file)) == ("one", "two")
    file.write_text("\n")
    with pytest.raises(DataError, match="must hold one API key"):
        read_key(file)


def test_each_limit_is_named(serve, shop):
    limits = {
        "body_bytes": 5000,
        "json_bytes": 900,
        "pictures": 2,
        "turn_length": 30,
        "chat_pictures": 3,
    }
    client = serve(shop, **limits)
    chat, red = client.chat(), png("red")
    for reply, status, limit in [
        (client.caption(bytes(5001)), 413, "5,000 bytes"),
        (client.put(f"{chat}/images/a", content=iter([bytes(3000)] * 2)), 413, "5,000 bytes"),
        (client.say(chat, {"text": "a" * 900}), 413, "900 bytes"),
        (client.caption(red, red, red), 422, "2 pictures"),
        (client.say(chat, {"text": "a" * 31}), 422, "30 characters"),
        (client.put(f"{chat}/images/a", content=red), 422, "3 pictures"),
        (client.say(chat, turn(shown=["p0"])), 422, "3 pictures"),
    ]:
        assert reply.status_code == status and f"limit of {limit}" in reply.json()["error"]
    assert client.caption(red, red).status_code == 200
    assert client.say(chat, {"text": "a" * 30}).status_code == 200


@pytest.mark.parametrize("length, status", [(10**9, 413), (100, 408)])
def test_a_body_that_never_comes_frees_its_place(serve, length, status):
    client = serve(body_seconds=0.3, queue=1)
    connection = http.client.HTTPConnection(client.url.removeprefix("http://"), timeout=30)
    headers = {"Content-Length": length, "Content-Type": "multipart/form-data; boundary=b"}
    connection.request("POST", "/v1/captions", headers=headers)
    assert connection.getresponse().status == status
    connection.close()
    assert client.caption(png("red")).status_code == 200


def test_odd_bodies_get_a_cause(serve):
    client = serve(live_chats=1)
    chat, json = client.chat(), {"Content-Type": "application/json"}
    for body, headers, cause in [
        ('{"text": "hi"}', {}, "Content-Type"),
        ('{"text": ', json, "broken JSON"),
        ('{"speaker": "a"}', json, "text: Field required"),
        (r'{"text": "hi", "shown": ["\ud800"]}', json, ""),
        ("[" * 100_000, json, ""),
    ]:
        reply = client.post(f"{chat}/turns", content=body, headers=headers)
        assert reply.status_code in (400, 422) and cause in reply.json()["error"]
    client.ok(
        "POST", f"{chat}/turns", content=r'{"text": "cut \ud83d", "about": "red"}', headers=json
    )
    client.chat()
    assert client.ok("GET", chat)["turns"] == 1


def test_logs_hold_nothing_that_a_client_sent_even_after_a_crash(serve, caplog, monkeypatch):
    def crash(self, turns):
        raise KeyError(turns[0].text)

    caplog.set_level(logging.DEBUG, "vlkit")
    caplog.set_level(logging.DEBUG, "uvicorn")
    client = serve(access=Access(key="quokka-key"))
    client.headers["Authorization"] = "Bearer quokka-key"
    chat = client.chat(topic="quokka")
    client.put(f"{chat}/images/quokka?quokka", content=b"quokka")
    client.get("/quokka")
    monkeypatch.setattr(Conversation, "extend", crash)
    assert client.say(chat, turn("the quokka"), "quokka").status_code == 500
    client.get("/health")  # a line is written after its reply
    assert "KeyError at server/test_guards.py" in caplog.text
    assert "POST /v1/conversations/{id}/turns 500" in caplog.text
    assert "quokka" not in caplog.text and chat[-32:] not in caplog.text
