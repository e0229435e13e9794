"""Just past each stated limit, the command refuses with the cause, within a small memory cap."""

import json
import struct
import subprocess
import sys
import zlib

import pytest

from tests.samples import shape
from vlkit.cli.output.terminal import MAX_PIXELS
from vlkit.data.dialogue import MAX_CANDIDATES, MAX_TURN_LENGTH, MAX_TURNS

resource = pytest.importorskip("resource")
IMAGES = {"a": "a.png"}


def capped(megabytes, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)

    command = [sys.executable, "-m", "vlkit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=60)


def dialogue(turns, images=IMAGES):
    return json.dumps({"turns": turns, "images": images})


@pytest.mark.parametrize(
    "content, cause",
    [
        (lambda: dialogue([{"text": "a" * (MAX_TURN_LENGTH + 1)}]), "100,000 characters"),
        (lambda: dialogue([{"text": "a"}] * (MAX_TURNS + 1)), "1,000,000 turns"),
        (
            lambda: dialogue([], {n: f"{n}.png" for n in range(MAX_CANDIDATES + 1)}),
            "100,000 candidates",
        ),
        (lambda: '{"turns": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=["message", "turns", "candidates", "nesting"],
)
def test_a_dialogue_past_a_limit(content, cause, tmp_path):
    (tmp_path / "d.jsonl").write_text(content())
    result = capped(600, "resolve", tmp_path / "d.jsonl")
    assert result.returncode == 2 and cause in result.stderr and result.stderr.count("\n") == 1


def test_an_image_past_the_pixel_limit(tiny_captioner, tmp_path):
    shape("red").save(path := tmp_path / "a.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 2**14, MAX_PIXELS // 2**14 + 1) + png[24:29]
    (tmp_path / "b.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    result = capped(4000, "caption", tmp_path, "--model", tiny_captioner, "--device", "cpu")
    assert result.returncode == 1 and f"limit of {MAX_PIXELS:,} pixels" in result.stderr
