"""`vlkit serve` itself: starting, stopping and being killed."""

import http.client
import json
import random
import socket
import threading

import httpx2
import pytest

from tests.server.serving import as_reply, in_a_process, turn, until
from vlkit.server.state import State

WORDS = ["the red box", "it", "the blue one", "that one", "the green box"]


@pytest.fixture
def start(tiny_captioner, tiny_resolver, tmp_path):
    options = "--captioner", tiny_captioner, "--resolver", tiny_resolver, "--state", tmp_path / "s"
    return lambda *more: in_a_process(tmp_path / "log", *options, *more)


def test_a_chat_goes_on_unbroken_after_kills_at_random_moments(start, library_chat):
    dice, chat, replies = random.Random(0), None, []

    def say_next(client):
        number = len(replies)
        replies.append(client.say(chat, turn(WORDS[number % 5]), f"key {number}").json())

    for _ in range(3):
        with start() as (process, client), pytest.raises(httpx2.TransportError):
            chat = chat or client.chat()
            assert client.ok("GET", chat)["turns"] - len(replies) in (0, 1)
            say_next(client)  # the one that the kill cut off
            threading.Timer(dice.uniform(0, 0.2), process.kill).start()
            while True:
                say_next(client)
    for number, reply in enumerate(replies):
        assert reply == as_reply(chat[-32:], library_chat.extend([turn(WORDS[number % 5])]))


def test_a_stop_signal_finishes_an_accepted_request(start, shop):
    with start("--images", shop) as (process, client):
        chat, body = client.chat([]), json.dumps(turn(shown=["p0"])).encode()
        slow = http.client.HTTPConnection(client.url.removeprefix("http://"), timeout=30)
        headers = {"Content-Length": len(body), "Content-Type": "application/json"}
        slow.request("POST", f"{chat}/turns", body[:5], headers)
        client.ok("GET", chat)  # by when the other has been accepted
        process.terminate()

        def is_closed():
            try:
                client.get("/health")
            except httpx2.TransportError:
                return True

        until(is_closed)
        slow.send(body[5:])
        assert json.load(slow.getresponse())["mentions"][0]["turn"] == 0
        process.join(30)
        assert process.exitcode == 0


def test_it_refuses_to_start_before_any_model_loads(vlkit, tmp_path, monkeypatch):
    def cause(*options):
        outcome = vlkit(
            "serve", "--state", tmp_path, "--captioner", tmp_path, "--port", 0, *options
        )
        assert outcome.code == 2 and "Loading" not in outcome.err
        return outcome.err

    monkeypatch.delenv("VLKIT_API_KEY", raising=False)
    with State(tmp_path):
        assert "another server is using" in cause()
        assert "needs an API key" in cause("--host", "0.0.0.0")
    assert "an origin looks like" in cause("--allow-origin", "*")
    assert "there is no file or folder" in cause("--images", tmp_path / "missing")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cause("--port", taken.getsockname()[1])
