"""Whole processes, from their start to their end."""

import os
import tempfile
from pathlib import Path

from benchmarks.speed.captioning import SMOLVLM
from benchmarks.speed.timing import DTYPE, compare, peak_megabytes, python, row, seconds
from vlkit.captioning.transformers_writer import DEFAULT_PROMPT
from vlkit.hub import fetch

_MINIMAL = f"""
import sys, torch
from transformers import AutoModelForImageTextToText, AutoProcessor
processor = AutoProcessor.from_pretrained(sys.argv[1], do_image_splitting=False)
model = AutoModelForImageTextToText.from_pretrained(sys.argv[1], dtype={DTYPE})
content = [dict(type="image", path=sys.argv[2]), dict(type="text", text={DEFAULT_PROMPT!r})]
inputs = processor.apply_chat_template(
    [dict(role="user", content=content)],
    add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt",
)
print(processor.decode(model.generate(**inputs.to({DTYPE}), max_new_tokens=20)[0]))
"""


def time_programs(photos: list[Path]) -> None:
    ours, theirs = (
        ("-m", "vlkit", "caption", photos[0]),
        ("-c", _MINIMAL, fetch(SMOLVLM), photos[0]),
    )
    peer = "A minimal script for SmolVLM"
    compare("One photo, whole process", peer, python(*ours), python(*theirs))
    row("Its peak memory", "The same", peak_megabytes(*ours), peak_megabytes(*theirs), "MB")
    jobs = python("-m", "vlkit", "--help"), python("-c", "import torch")
    compare("`vlkit --help`", "`import torch`", *jobs)

    with tempfile.TemporaryDirectory() as scratch:
        for number, photo in enumerate(photos * 10):
            os.symlink(photo.absolute(), Path(scratch, f"{number}{photo.suffix}"))
        many, usual = (
            1e3 * seconds(python("-m", "vlkit", "caption", *paths)) / count
            for paths, count in [([scratch], 10 * len(photos)), (photos, len(photos))]
        )
    work = f"A photo among {10 * len(photos)}, whole process"
    row(work, f"vlkit among {len(photos)}", many, usual)
