"""Timing two jobs in turns, and printing a row of the table."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout

import torch

from vlkit.runtime.hardware import fastest_dtype

CPU = torch.device("cpu")
DTYPE = fastest_dtype(CPU)
ROUNDS = 3
Job = Callable[[], object]
# A child starts out with its parent's peak, so a small process stands between us and it.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def seconds(job: Job) -> float:
    start = time.perf_counter()
    with redirect_stdout(None):
        job()
    return time.perf_counter() - start


def row(work: str, peer: str, ours: float, theirs: float, unit: str = "ms") -> None:
    us, them = (f"{value:,.{1 if value < 100 else 0}f} {unit}" for value in (ours, theirs))
    print(f"| {work} | {peer} | {us} | {them} | {theirs / ours:.2f}x |", flush=True)


def compare(work: str, peer: str, ours: Job, theirs: Job, items: tuple[int, int] = (1, 1)) -> None:
    """`items` is how many each side does in a call: a slow peer gets fewer."""
    rounds = [(seconds(ours), seconds(theirs)) for _ in range(1 + ROUNDS)][1:]
    sides = zip(zip(*rounds, strict=True), items, strict=True)
    row(work, peer, *(1e3 * statistics.median(times) / count for times, count in sides))


def python(*arguments: object) -> Job:
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def peak_megabytes(*arguments: object) -> float:
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return int(python("-c", _PEAK, sys.executable, *arguments)()) / unit
