"""`vlkit serve` under load: rate, latency and memory, and then memory as chats pile up.

    python -m benchmarks.server_load [--clients 16] [--seconds 30] [--chats 10000] [serve's options]

Each client sends its next request when the last is answered. They run on the server's machine.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import httpx2
import numpy as np
import psutil

EXAMPLES = Path(__file__).parents[1] / "examples"
PHOTOS = {path.stem: path.read_bytes() for path in sorted((EXAMPLES / "photos").iterdir())}
LINES = [line.split(": ", 1) for line in (EXAMPLES / "chat.txt").read_text().splitlines()]

Client = Callable[[httpx2.Client], Iterator[httpx2.Response]]  # each reply that is to be timed


def captions(api: httpx2.Client, pictures: int = 1) -> Iterator[httpx2.Response]:
    photos = cycle(PHOTOS.values())
    while True:
        yield api.post("/v1/captions", files=[("images", next(photos)) for _ in range(pictures)])


def long_jobs(api: httpx2.Client) -> Iterator[httpx2.Response]:
    return captions(api, 64)


def new_chat(api: httpx2.Client) -> str:
    return f"/v1/conversations/{api.post('/v1/conversations').raise_for_status().json()['id']}"


def turns(api: httpx2.Client) -> Iterator[httpx2.Response]:
    """The lines repeat, so most of their text embeddings come from the server's cache."""
    chat, screen = new_chat(api), {"shown": list(PHOTOS)}
    for number, (speaker, text) in enumerate(cycle(LINES)):
        turn = {"speaker": speaker, "text": text} | (screen if number == 0 else {})
        yield api.post(f"{chat}/turns", json=turn, headers={"Idempotency-Key": str(number)})


def health(api: httpx2.Client) -> Iterator[httpx2.Response]:
    while True:
        yield api.get("/health")
        time.sleep(0.1)


@contextmanager
def server(options: list[str]) -> Iterator[tuple[psutil.Process, httpx2.Client]]:
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("w") as file:
        own = ["--port", "0", "--state", f"{scratch}/state", "--images", str(EXAMPLES / "photos")]
        command = [sys.executable, "-m", "vlkit", "serve", *own, *options]
        with psutil.Popen(command, stderr=file) as process:
            try:
                while not (url := re.search(r"Serving on (\S+)\. ", log.read_text())):
                    if process.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.1)
                with httpx2.Client(base_url=url[1], timeout=None, trust_env=False) as api:
                    yield process, api
            finally:
                if process.poll() is None:
                    process.terminate()


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def measure(
    load: str, kinds: dict[Client, int], seconds: float, process: psutil.Process, api: httpx2.Client
) -> None:
    """`kinds` has the number of clients of each kind. Any refusal ends the benchmark."""
    start, peak = time.perf_counter(), megabytes(process)

    def run(client: Client) -> tuple[list[float], float]:
        latencies = []
        for reply in client(api):
            latencies.append(1000 * reply.raise_for_status().elapsed.total_seconds())
            if (spent := time.perf_counter() - start) > seconds:
                break
        return latencies, spent

    with ThreadPoolExecutor(sum(kinds.values())) as pool:
        jobs = {kind: [pool.submit(run, kind) for _ in range(n)] for kind, n in kinds.items()}
        while not all(job.done() for own in jobs.values() for job in own):
            peak = max(peak, megabytes(process))
            time.sleep(0.05)
    for kind, own in jobs.items():
        each, spent = zip(*(job.result() for job in own), strict=True)
        latencies = np.concatenate(each)
        times = " | ".join(f"{ms:,.0f} ms" for ms in np.percentile(latencies, [50, 95, 100]))
        rate, name = len(latencies) / max(spent), f"{kind.__name__} x {len(own)}"
        print(f"| {load} | {name} | {rate:.2f} | {times} | {peak:,.0f} MB |", flush=True)


def pile_up(chats: int, process: psutil.Process, api: httpx2.Client) -> None:
    print("\n| Chats of one turn | Memory |\n|---|---|")
    for number in range(1, chats + 1):
        next(turns(api)).raise_for_status()
        if number % max(chats // 10, 1) == 0:
            print(f"| {number:,} | {megabytes(process):,.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=30, help="for each load")
    parser.add_argument("--chats", type=int, default=10_000)
    arguments, options = parser.parse_known_args()
    clients, half = arguments.clients, max(arguments.clients // 2, 1)
    loads: dict[str, dict[Client, int]] = {
        "Captions alone": {captions: 1},
        "Turns alone": {turns: 1},
        "Captions": {captions: clients},
        "Turns": {turns: clients},
        "Both": {captions: half, turns: half, health: 1},
        "A long job": {long_jobs: 1, turns: 1, health: 1},
    }
    with server(options) as (process, api):
        print(f"At rest: {megabytes(process):,.0f} MB\n")
        print("| Load | Clients | Requests a second | Median | 95% | Worst | Peak memory |")
        print("|---" * 7 + "|")
        for load, kinds in loads.items():
            measure(load, kinds, arguments.seconds, process, api)
        pile_up(arguments.chats, process, api)


if __name__ == "__main__":
    main()
