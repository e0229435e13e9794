"""Score caption files for style, truth and specificity, side by side.

python -m benchmarks.caption_quality coco/test vlkit.jsonl smolvlm.jsonl
"""

import argparse
import tomllib
from pathlib import Path
from statistics import mean

from vlkit.data.captions import locate_images, read_captions
from vlkit.data.predictions import read_predictions
from vlkit.metrics.captions import score_captions
from vlkit.metrics.image_text import match_captions
from vlkit.text.cleaning import words_of
from vlkit.text.english import DANGLING, is_broken, singular

CLASSES = tomllib.loads(Path(__file__).with_name("coco_objects.toml").read_text("utf-8"))
SYNONYMS = {
    tuple(words.split()): name for name, own in CLASSES.items() for words in own.split(", ")
}


def objects_in(caption: str) -> set[str]:
    words, found = [word.removesuffix("'s") for word in words_of(caption)], set()
    while words:
        for size in (3, 2, 1):
            *first, last = words[:size]
            if name := SYNONYMS.get((*first, last)) or SYNONYMS.get((*first, singular(last))):
                found.add(name)
                break
        del words[:size]
    return found


def names_an_absent_object(caption: str, references: list[str]) -> bool:
    return bool(objects_in(caption).difference(*map(objects_in, references)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path, help="a folder of photos with their captions")
    parser.add_argument("predictions", type=Path, nargs="+")
    arguments = parser.parse_args()
    images = read_captions(arguments.references)
    locate_images(images, arguments.references)
    references = [image.captions for image in images]

    print("| System | CIDEr-D | BLEU-4 | Absent object | Broken | Recall@1 | Words |")
    print("|---" * 7 + "|")
    for path in arguments.predictions:
        captions = list(read_predictions(path, images).values())
        scores = score_captions(captions, references).corpus
        absent = mean(map(names_an_absent_object, captions, references, strict=True))
        found = mean(match_captions(captions, [image.image for image in images]).found)
        print(
            f"| {path.stem} | {scores['cider_d']:.3f} | {scores['bleu4']:.3f} | {absent:.1%} "
            f"| {mean(is_broken(caption, DANGLING) for caption in captions):.1%} | {found:.3f} "
            f"| {mean(len(words_of(caption)) for caption in captions):.1f} |"
        )


if __name__ == "__main__":
    main()
