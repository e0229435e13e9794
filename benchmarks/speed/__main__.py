"""Time vlkit and its peers in one run, in turns, and print medians and ratios.

    python -m benchmarks.speed PHOTOS CAPTIONS DIALOGUES

PHOTOS is a folder of JPEG files. CAPTIONS holds images with five raw captions each. Of DIALOGUES,
the first with images and labelled mentions is used, all such ones for a second row on files, and
all for the largest size. Models are loaded and warmed up before timing, except in whole processes.
Peers are batched, and in bfloat16 where the hardware has it.
"""

import argparse
import os
from pathlib import Path

import torch

from benchmarks.speed.captioning import time_captioning
from benchmarks.speed.programs import time_programs
from benchmarks.speed.resolving import time_resolving, time_training
from benchmarks.speed.scoring import time_scoring
from benchmarks.speed.sizes import time_sizes
from benchmarks.speed.timing import DTYPE
from vlkit.data.dialogue_files import read_dialogues
from vlkit.vision.files import find_images

PARTS = ["captioning", "resolving", "training", "scoring", "programs", "sizes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "captions", "dialogues"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    photos = list(find_images([arguments.photos]))
    dialogues = read_dialogues(arguments.dialogues)
    usable = [dialogue for dialogue in dialogues if dialogue.images and dialogue.labelled()]
    jobs = {
        "captioning": lambda: time_captioning(photos),
        "resolving": lambda: time_resolving(usable),
        "training": lambda: time_training(usable[0]),
        "scoring": lambda: time_scoring(arguments.captions),
        "programs": lambda: time_programs(photos),
        "sizes": lambda: time_sizes(photos, usable[0], dialogues),
    }
    print(f"{os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}, {DTYPE}\n")
    print("| Work | Beside | vlkit | The other | Ratio |\n|---|---|---|---|---|")
    for part in sorted(arguments.only, key=PARTS.index):
        jobs[part]()


if __name__ == "__main__":
    main()
