"""How many turns of chats about a screen get the right pictures.

    python -m benchmarks.screen_chats shop/chats.jsonl

Each human turn has `expect`, the pictures that it picks out, and may `allow` others. It is right
if its mentions' referents hold all of the first, and nothing outside the two. It is wrong and sure
if a `resolved` mention has a referent outside them.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from vlkit import Dialogue, Resolution, Resolver


class Outcome(NamedTuple):
    line: int
    turn: dict
    answers: list[Resolution]

    def _named(self, *statuses: str) -> set[str]:
        return {name for own in self.answers if own.status in statuses for name in own.referents}

    @property
    def _allowed(self) -> set[str]:
        return {*self.turn["expect"], *self.turn.get("allow", [])}

    @property
    def is_right(self) -> bool:
        return set(self.turn["expect"]) <= self._named("resolved", "ambiguous") <= self._allowed

    @property
    def is_wrong_and_sure(self) -> bool:
        return not self._named("resolved") <= self._allowed

    @property
    def is_unsure(self) -> bool:
        return bool(self._named("ambiguous"))


def outcomes(resolver: Resolver, chats: Path, root: Path) -> Iterator[Outcome]:
    for line, record in enumerate(map(json.loads, chats.read_text("utf-8").splitlines()), 1):
        dialogue = Dialogue.model_validate(record)
        images = {name: root / path for name, path in dialogue.images.items()}
        answers = list(resolver.resolve(dialogue.model_copy(update={"images": images})))
        for number, turn in enumerate(record["turns"]):
            if "expect" in turn:
                yield Outcome(line, turn, [own for own in answers if own.turn == number])


def report(found: list[Outcome]) -> None:
    groups = {"All": found, "Even lines": [own for own in found if own.line % 2 == 0]}
    for kind in sorted({own.turn["kind"] for own in found}):
        groups[kind] = [own for own in found if own.turn["kind"] == kind]
    print("| Turns | Number | Right | Wrong and sure | `ambiguous` |\n|---|---|---|---|---|")
    for name, own in filter(lambda group: group[1], groups.items()):
        right, wrong, unsure = (
            mean(getattr(one, measure) for one in own)
            for measure in ("is_right", "is_wrong_and_sure", "is_unsure")
        )
        print(f"| {name} | {len(own)} | {right:.3f} | {wrong:.1%} | {unsure:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chats", type=Path)
    parser.add_argument("--root", type=Path, help="where paths start; by default, beside the chats")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    resolver = Resolver.from_pretrained(arguments.model)
    report(list(outcomes(resolver, arguments.chats, arguments.root or arguments.chats.parent)))


if __name__ == "__main__":
    main()
