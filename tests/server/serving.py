"""Real servers on loopback, on a thread or in a process of their own, and a client for them."""

import io
import multiprocessing
import os
import re
import sys
import threading
import time
from contextlib import contextmanager

import httpx2

from tests.samples import COLOURS, shape
from vlkit.cli.app import main
from vlkit.resolution.results import as_record
from vlkit.server.listening import bind, build_server, url_of


def png(colour, seed=0):
    shape(colour, seed).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def turn(words="the red box", **more):
    """With its mention marked, since the tiny model may find none."""
    return {"text": f"I like {words}", "mentions": [{"start": 7, "end": 7 + len(words)}], **more}


def as_reply(id, answers):
    return {"mentions": [as_record(id, answer) for answer in answers]}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Client(httpx2.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, trust_env=False)
        self.url = url

    def ok(self, method, path, **options):
        reply = self.request(method, path, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def chat(self, colours=COLOURS, **body):
        """The path of a new chat, with an upload for each colour."""
        path = "/v1/conversations/" + self.ok("POST", "/v1/conversations", json=body)["id"]
        for colour in colours:
            self.ok("PUT", f"{path}/images/{colour}", content=png(colour))
        return path

    def say(self, chat, body, key=None):
        return self.post(
            f"{chat}/turns", json=body, headers={"Idempotency-Key": key} if key else {}
        )

    def caption(self, *images):
        files = [("images", (f"{number}.png", image)) for number, image in enumerate(images)]
        return self.post("/v1/captions", files=files)


@contextmanager
def on_a_thread(service, access):
    server = build_server(service, access)
    with bind("127.0.0.1", 0) as listener:
        listener.listen()
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with Client(url_of(listener)) as client:
                client.service = service
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def in_a_process(log, *arguments):
    """The real command. It is forked from one that has the imports, which saves seconds a start."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "peft", *(f"transformers.models.{m}.modeling_{m}" for m in ("llama", "siglip"))]
    )
    log.write_text("")
    process = context.Process(target=_serve, args=[log, os.environ["VLKIT_CACHE"], arguments])
    process.start()
    try:
        until(lambda: "Serving on" in log.read_text() or not process.is_alive())
        assert (url := re.search(r"Serving on (\S+)\.", log.read_text())), log.read_text()
        with Client(url[1]) as client:
            yield process, client
    finally:
        process.kill()
        process.join()


def _serve(log, cache, arguments):
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    os.environ["VLKIT_CACHE"] = cache
    sys.argv = ["vlkit", "serve", "--port", "0", *map(str, arguments)]
    main()
