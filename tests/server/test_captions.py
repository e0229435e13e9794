import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.server.serving import png, turn, until
from vlkit.captioning.results import as_record


def test_records_are_the_librarys_and_a_bad_picture_fails_alone(client, heads):
    images = [png("red"), b"not a picture", png("blue"), b""]
    own = [replace(result, image=f"{at}.png") for at, result in enumerate(heads[0](images))]
    results = client.caption(*images).json()["results"]
    assert results == list(map(as_record, own))
    assert ["error" in record for record in results] == [False, True, False, True]


def test_an_upload_never_touches_the_disk(client, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)  # where a large one would go
    assert "caption" in client.caption(png("red") + bytes(2_000_000)).json()["results"][0]


def test_a_path_is_not_a_picture(client, shop):
    path = str(shop / "p0.png")
    for body in ({"files": {"images": (None, path)}}, {"json": {"images": [path]}}):
        assert client.post("/v1/captions", **body).status_code == 422
    assert "error" in client.caption(path.encode()).json()["results"][0]


class Busy:
    """Holds the captioner in its first batch, and notes each batch's size."""

    def __init__(self, write):
        self.write, self.sizes, self.go = write, [], threading.Semaphore(0)

    def __call__(self, batch):
        self.sizes.append(len(batch))
        assert self.go.acquire(timeout=30)
        return self.write(batch)


@pytest.fixture
def busy(serve, heads, monkeypatch):
    client, writer = serve(queue=4), heads[0].writer
    monkeypatch.setattr(writer, "batch_size", 4)
    monkeypatch.setattr(writer, "write", model := Busy(writer.write))
    with ThreadPoolExecutor() as pool:

        def ask(*images):
            waiting = len(client.service.batcher._requests)
            reply, is_first = pool.submit(client.caption, *images), not model.sizes
            until(
                lambda: model.sizes if is_first else len(client.service.batcher._requests) > waiting
            )
            return reply

        yield client, model, ask
        model.go.release(100)


def test_concurrent_requests_share_a_batch_and_get_their_own_captions(busy):
    _, model, ask = busy
    colours = ["red", "red", "green", "blue"]
    replies = [ask(png(colour)) for colour in colours]
    model.go.release(2)
    for colour, reply in zip(colours, replies, strict=True):
        assert colour in reply.result().json()["results"][0]["caption"]
    assert model.sizes == [1, 3]


def test_nothing_waits_for_a_long_job_to_end(busy):
    client, model, ask = busy
    long = ask(*[png("red")] * 20)
    assert client.get("/health").status_code == 200
    assert client.say(client.chat(), turn()).status_code == 200
    short = ask(png("blue"))
    model.go.release(2)
    assert short.result().status_code == 200 and not long.done()


def test_a_full_queue_refuses_at_once_and_holds_up_no_chat(busy):
    client, model, ask = busy
    replies = [ask(png("red")) for _ in range(4)]
    refused = client.caption(png("red"))
    assert refused.status_code == 503 and "limit of 4" in refused.json()["error"]
    assert refused.headers["Retry-After"] == "1"
    assert client.say(client.chat(), turn()).status_code == 200
    model.go.release(3)
    assert [reply.result().status_code for reply in replies] == [200] * 4
    assert client.caption(png("red")).status_code == 200
