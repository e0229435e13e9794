"""Whether fine-tuning with the defaults teaches a new name, and leaves the rest fluent.

    python -m benchmarks.fine_tuning flickr8k

It renames "dog" in the captions of 200 validation photos, trains on those, and captions 200 others.
"""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path
from statistics import mean

from vlkit import Captioner
from vlkit.data.captions import locate_images, read_captions
from vlkit.metrics.captions import score_captions
from vlkit.text.english import is_broken
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.run import RunOptions

_COUNT, _OLD, _NEW = 200, re.compile(r"\bdog(?=s?\b)", re.IGNORECASE), "zorblet"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    images = [image for image in read_captions(data) if image.split == "validation"][: 2 * _COUNT]
    locate_images(images, data)
    paths = [str(image.image.absolute()) for image in images]
    renamed = [[_OLD.sub(_NEW, caption) for caption in image.captions] for image in images]
    with tempfile.TemporaryDirectory() as scratch:
        rows = [{"file_name": p, "captions": c} for p, c in zip(paths, renamed, strict=True)]
        (own := Path(scratch, "own.json")).write_text(json.dumps(rows[:_COUNT]))
        start = time.perf_counter()
        train_captioner(CaptionerRecipe(), RunOptions(tuned := Path(scratch, "model")), [own])
        print(f"Training took {time.perf_counter() - start:.0f} s.\n")
        before, after = (
            [result.caption for result in Captioner.from_pretrained(name)(paths[_COUNT:])]
            for name in (None, tuned)
        )
    dogs = [new for old, new in zip(before, after, strict=True) if _OLD.search(old)]
    print(f"Of {len(dogs)} that had a dog, {sum(_NEW in own for own in dogs)} have the new name.")
    for name, captions in [("Before", before), ("After", after)]:
        cider = score_captions(captions, renamed[_COUNT:]).corpus["cider_d"]
        print(f"{name}: CIDEr-D {cider:.3f}, broken {mean(map(is_broken, captions)):.1%}")
    print("", *after[:24], sep="\n")


if __name__ == "__main__":
    main()
