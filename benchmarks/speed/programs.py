"""Whole processes, from their start to their end."""

from pathlib import Path

from benchmarks.speed.captioning import SMOLVLM
from benchmarks.speed.timing import DTYPE, compare, peak_megabytes, python, row
from vlkit.captioning.decoding.transformers_writer import DEFAULT_PROMPT
from vlkit.loading.hub import fetch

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
