"""Write the bundled captioner's training files from public data and the model-written text here.

    python recipes/captioner/prepare.py DATA OUTPUT

DATA holds coco/train, wild/train and text/. The model's card says what each is.
"""

import argparse
import csv
import json
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from vlkit.data.captions import read_captions
from vlkit.metrics.cider import DocumentFrequencies, cider_d
from vlkit.metrics.ngrams import Comparison
from vlkit.text.cleaning import words_of
from vlkit.text.english import DANGLING, is_broken

HERE = Path(__file__).parent
# The model must never learn these: guesses about a person, and words that say nothing.
UNWANTED = re.compile(
    r"\b(?:{})s?\b".format(
        "|".join(
            line
            for line in (HERE / "unwanted.txt").read_text("utf-8").splitlines()
            if line and not line.startswith("#")
        )
    ),
    re.IGNORECASE,
)
WILD_HELD_OUT, COCO_HELD_OUT = 18, 56  # one in so many


def is_in_style(caption: str) -> bool:
    """One plain sentence with no quoted text, proper name or shouting, and no "a apple"."""
    words = words_of(caption)
    is_plain = re.fullmatch(r"[A-Za-z][a-z' ,-]+\.?", caption.strip())
    is_slip = re.search(r"\ba [aeio]|\ban [^aeiouh]| ,|^(there|this|here|it) ", caption.lower())
    fits = 7 <= len(words) <= 16 and words[-1] not in DANGLING
    return bool(
        is_plain and fits and not (is_slip or is_broken(caption) or UNWANTED.search(caption))
    )


def most_agreed(pictures: list[list[str]], kept: int) -> list[list[str]]:
    """Each picture's captions in style that its other captions bear out best."""
    words = [[words_of(caption) for caption in own] for own in pictures]
    places = [(p, c) for p, own in enumerate(pictures) for c in range(len(own))]
    others = [words[p][:c] + words[p][c + 1 :] or [["none"]] for p, c in places]
    comparison = Comparison([words[p][c] for p, c in places], others)
    scores = cider_d(comparison, DocumentFrequencies.of_references(words))
    chosen: list[list[str]] = [[] for _ in pictures]
    for _, (p, c) in sorted(zip(-scores, places, strict=True)):
        if len(chosen[p]) < kept and is_in_style(pictures[p][c]):
            chosen[p].append(pictures[p][c].strip())
    return chosen


def photo(folder: Path, name: str, captions: list[str], one_in: int) -> dict[str, object]:
    split = "train" if zlib.crc32(name.encode()) % one_in else "validation"
    return {"file_name": str(folder.resolve() / name), "captions": captions, "split": split}


def written_for(folder: Path, table: str, one_in: int) -> Iterable[dict[str, object]]:
    """A table's last two columns are model-written captions."""
    with (HERE / table).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            captions = [own for own in [*row.values()][-2:] if not UNWANTED.search(own)]
            yield photo(folder, row["file_name"], captions, one_in)


def imagined(name: str) -> Iterable[list[str]]:
    lines = (HERE / name).read_text("utf-8").splitlines()
    return ([line] for line in lines if not (line.startswith("#") or UNWANTED.search(line)))


def plain_photos(data: Path) -> Iterable[dict[str, object]]:
    yield from written_for(data / "wild/train", "plain_pictures.tsv", WILD_HELD_OUT)
    yield from written_for(data / "coco/train", "plain_coco.tsv", COCO_HELD_OUT)


def photos(data: Path) -> Iterable[dict[str, object]]:
    yield from written_for(data / "wild/train", "pictures.tsv", WILD_HELD_OUT)
    coco = read_captions(data / "coco/train")
    for image, captions in zip(coco, most_agreed([i.captions for i in coco], 3), strict=True):
        if len(captions) > 1:  # a photo costs nearly as much to train on with one caption
            yield photo(data / "coco/train", str(image.name), captions, COCO_HELD_OUT)


def texts(data: Path) -> Iterable[list[str]]:
    yield from imagined("imagined.txt")
    nocaps = read_captions(data / "text" / "nocaps_captions.jsonl.gz")
    yield from most_agreed([image.captions for image in nocaps], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    files = {
        "photos": photos(arguments.data),
        "texts": ({"captions": own} for own in texts(arguments.data)),
        "plain_photos": plain_photos(arguments.data),
        "plain_texts": ({"captions": own} for own in imagined("plain_imagined.txt")),
    }
    for name, records in files.items():
        lines = [json.dumps(record) + "\n" for record in records if record["captions"]]
        (arguments.output / f"{name}.jsonl").write_text("".join(lines), "utf-8")
        print(f"{len(lines):,} {name}")


if __name__ == "__main__":
    main()
