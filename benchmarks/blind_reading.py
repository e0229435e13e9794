"""Sheets on which a reader judges several systems' captions without knowing whose they are.

    python -m benchmarks.blind_reading choose wild/things wild/alt coco/test > pictures.txt
    vlkit caption --list pictures.txt -o vlkit.jsonl
    python -m benchmarks.blind_reading draw sheets/ vlkit.jsonl smolvlm.jsonl
    python -m benchmarks.blind_reading score marks.txt vlkit.jsonl smolvlm.jsonl

The reader writes a line for each caption, such as "7B false broken", with these marks: false (it
states something that is not so), broken (ungrammatical or repetitive), vague (true, but it misses
the main thing), or good (none of those).
"""

import argparse
import json
import random
import textwrap
from collections import Counter
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from vlkit.vision.files import find_images
from vlkit.vision.images import open_image

MARKS = ("good", "false", "broken", "vague")
_EACH, _A_SHEET = 32, 6
_CELL_WIDTH, _CELL_HEIGHT, _PICTURE_HEIGHT = 380, 520, 320


def choose(folders: list[Path]) -> None:
    for folder in folders:
        print(*random.Random(0).sample(list(find_images([folder])), _EACH), sep="\n")


def lettered(predictions: list[Path]) -> list[tuple[str, dict[str, tuple[str, str]]]]:
    """Each picture, with its systems and their captions under shuffled letters."""
    systems = {
        path.stem: {r["image"]: r["caption"] for r in map(json.loads, path.open(encoding="utf-8"))}
        for path in predictions
    }
    pictures, chance = [], random.Random(0)
    for image in systems[predictions[0].stem]:
        order = chance.sample(sorted(systems), len(systems))
        pictures.append((image, {chr(65 + n): (s, systems[s][image]) for n, s in enumerate(order)}))
    return pictures


def draw(folder: Path, predictions: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pictures, font = list(enumerate(lettered(predictions))), ImageFont.load_default(15)
    for first in range(0, len(pictures), _A_SHEET):
        sheet = Image.new("RGB", (3 * _CELL_WIDTH, 2 * _CELL_HEIGHT), "white")
        for number, (path, captions) in pictures[first : first + _A_SHEET]:
            row, column = divmod(number - first, 3)
            left, top, image = column * _CELL_WIDTH, row * _CELL_HEIGHT, open_image(path)
            scale = min((_CELL_WIDTH - 10) / image.width, _PICTURE_HEIGHT / image.height)
            size = round(scale * image.width), round(scale * image.height)
            sheet.paste(image.resize(size), (left, top))
            lines = (textwrap.fill(f"{number}{k}: {text}", 50) for k, (_, text) in captions.items())
            place = left, top + size[1] + 4
            ImageDraw.Draw(sheet).text(place, "\n".join(lines), "black", font, spacing=2)
        sheet.save(folder / f"{first // _A_SHEET:02}.png")


def score(marks: Path, predictions: list[Path]) -> None:
    given = {label: own for label, *own in map(str.split, marks.read_text("utf-8").splitlines())}
    pictures, counts = lettered(predictions), {path.stem: Counter() for path in predictions}
    for number, (_, captions) in enumerate(pictures):
        for letter, (system, _) in captions.items():
            counts[system].update(given[f"{number}{letter}"])
    print(f"| System | {' | '.join(MARKS)} |\n" + "|---" * 5 + "|")
    for system, own in counts.items():
        print(f"| {system} | {' | '.join(f'{own[m] / len(pictures):.0%}' for m in MARKS)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["choose", "draw", "score"])
    parser.add_argument("paths", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.step == "choose":
        choose(arguments.paths)
    else:
        {"draw": draw, "score": score}[arguments.step](arguments.paths[0], arguments.paths[1:])


if __name__ == "__main__":
    main()
