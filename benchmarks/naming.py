"""How often captions name the thing in a photo: all of them, and those whose status is `ok`.

    python -m benchmarks.naming wild/things vlkit.jsonl smolvlm.jsonl

The folder's metadata.jsonl gives each photo's `names`. A caption must hold one, or its plural, as
whole words.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from vlkit.text.cleaning import words_of


def records(path: Path, key: str) -> dict[str, dict]:
    """A JSON Lines file's records, by their photo's file name."""
    lines = map(json.loads, path.read_text("utf-8").splitlines())
    return {Path(record[key]).name: record for record in lines}


def names_it(caption: str, names: list[str]) -> bool:
    def spaced(text: str) -> str:
        return " ".join(words_of(text.replace("-", " ")))

    singulars = [spaced(name) for name in names]
    forms = [f"{name}{ending}" for name in singulars for ending in ("", "s", "es")]
    forms += [f"{name[:-1]}ies" for name in singulars if name.endswith("y")]
    return any(f" {form} " in f" {spaced(caption)} " for form in forms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("things", type=Path)
    parser.add_argument("predictions", type=Path, nargs="+")
    arguments = parser.parse_args()
    gold = records(arguments.things / "metadata.jsonl", "file_name")
    print("| System | Names the thing | `ok` | Names it, among `ok` |\n|---|---|---|---|")
    for path in arguments.predictions:
        written = records(path, "image")
        named = {name: names_it(written[name]["caption"], gold[name]["names"]) for name in gold}
        among_ok = [named[name] for name in gold if written[name]["status"] == "ok"]
        print(
            f"| {path.stem} | {mean(named.values()):.3f} | {len(among_ok) / len(gold):.1%} "
            f"| {mean(among_ok or [0]):.3f} |"
        )


if __name__ == "__main__":
    main()
