"""Build synthetic chats about everyday photos, from templates and a file of captions.

A Game Of Sorts has a few kinds of image, one task, and no small talk. These chats teach the CRDG
other nouns and other ways of talking, and teach the mention finder what is not a mention.

    python recipes/synthetic_dialogues.py captions.jsonl.gz synthetic.jsonl
"""

import argparse
import random
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from vlkit.data.captions import read_captions
from vlkit.data.dialogue import Dialogue, Mention, Turn
from vlkit.text.cleaning import words_of
from vlkit.text.english import COLOURS, DANGLING, FUNCTION_WORDS, PREPOSITIONS

TEMPLATES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
QUALITIES = COLOURS | set(TEMPLATES["qualities"])
WINDOW = 7


@dataclass
class Thing:
    """ "A large gray elephant standing in a field", taken apart."""

    id: str
    adjectives: list[str]
    noun: str
    tail: list[str]
    said: str = ""  # the fullest description so far
    said_at: int = -100


def parse(caption: str, name: str) -> Thing | None:
    article, *words = words_of(caption) or [""]
    stop = next((i for i, w in enumerate(words) if w in FUNCTION_WORDS or w.endswith("ing")), 0)
    head, tail = words[:stop], [w for w in words[stop:] if w not in ("is", "are")]
    if article not in ("a", "an") or not 1 <= len(head) <= 3 or not tail or tail[0] in ("of", "to"):
        return None
    if head[-1].endswith(("s", "ed")) or head[-1] in QUALITIES:
        return None
    if tail[0] not in PREPOSITIONS and not tail[0].endswith("ing"):
        return None
    ends = [i for i, w in enumerate([*tail, "in"]) if w in PREPOSITIONS and 2 <= i <= 7]
    ends = [i for i in ends if tail[i - 1] not in DANGLING | {"front", "top"}]
    return Thing(name, head[:-1], head[-1], tail[: ends[0]]) if ends else None


class Chat:
    def __init__(self, things: list[Thing], rng: random.Random) -> None:
        self.things, self.rng = things, rng
        self.turns: list[Turn] = []
        self.focus: list[Thing] = []

    def write(self, length: int) -> list[Turn]:
        moves = [self.small_talk, self.name, self.follow_up, self.compare, self.both, self.describe]
        while len(self.turns) < length:
            self.rng.choices(moves, weights=[5, 6, 5, 1, 1, 1])[0]()
        return self.turns

    def small_talk(self) -> None:
        self.say("small_talk")

    def name(self) -> None:
        self.focus = [self.rng.choice(self.things)]
        self.say("name", {"X": self.refer(self.focus[0])})

    def compare(self) -> None:
        self.focus = self.rng.sample(self.things, 2)
        self.say("compare", dict(zip("XY", map(self.refer, self.focus), strict=True)))

    def follow_up(self) -> None:
        if len(self.focus) == 1 and len(self.turns) - self.focus[0].said_at <= 2:
            self.say("follow_up")

    def both(self) -> None:
        if len(self.focus) == 2 and len(self.turns) - self.focus[0].said_at <= 2:
            self.say("both")

    def describe(self) -> None:
        """Often the whole message is marked, as in games where each message describes a photo."""
        self.focus = [thing := self.rng.choice(self.things)]
        phrase = " ".join([*thing.adjectives, thing.noun, *thing.tail])
        text = self.rng.choice(TEMPLATES["describe"]).replace("{X}", phrase)
        thing.said, thing.said_at = f"the {phrase}", len(self.turns)
        start, end = 0, len(text)
        if self.rng.random() < 0.5 and (found := re.search(f"(a |the )?{phrase}", text)):
            start, end = found.span()
        self.add(
            text, [Mention(start=start, end=end, referents=[thing.id], description=thing.said)]
        )

    def refer(self, thing: Thing) -> tuple[str, Thing]:
        """Name a thing, in short if it came up lately, and bring its description up to date."""
        full, tail = " ".join([*thing.adjectives, thing.noun]), " ".join(thing.tail)
        short = [f"the {thing.noun}", f"the {thing.noun}", f"that {thing.noun}"]
        short += [f"the {word} one" for word in thing.adjectives if word in QUALITIES] * 3
        if len(self.turns) - thing.said_at <= WINDOW:
            known = set(thing.said.split())
            if fitting := [form for form in short if form.split()[1] in known]:
                return self.rng.choice(fitting), thing
        forms = [f"the {full}", f"the {full} {tail}", f"the {thing.noun} {tail}", f"the one {tail}"]
        forms += [f"the one with the {full}", f"the photo of the {full}", f"the {full} picture"]
        words = self.rng.choice(forms * 2 + short)
        thing.said = f"the {words.partition(' ')[2]}"
        return words, thing

    def say(self, kind: str, named: dict[str, tuple[str, Thing]] | None = None) -> None:
        """In a template, {X} and {Y} are new mentions, and any other {words} mean the focus."""
        text, mentions = "", []
        template = self.rng.choice(TEMPLATES[kind]).replace("}", "{")
        for index, part in enumerate(template.split("{")):
            if index % 2:
                part, *things = (named or {}).get(part, (part, *self.focus))
                for thing in things:
                    thing.said_at = len(self.turns)
                mention = Mention(
                    start=len(text),
                    end=len(text) + len(part),
                    referents=[thing.id for thing in things],
                    description=" and ".join(thing.said for thing in things),
                )
                mentions.append(mention)
            text += part
        self.add(text, mentions)

    def add(self, text: str, mentions: list[Mention]) -> None:
        speaker = "AB"[(len(self.turns) + (self.rng.random() < 0.15)) % 2]
        self.turns.append(Turn(speaker=speaker, text=text, mentions=mentions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--chats", type=int, default=70)
    arguments = parser.parse_args()

    rng = random.Random(0)
    images = read_captions(arguments.captions)
    parsed = (parse(image.captions[0], str(n)) for n, image in enumerate(images) if image.captions)
    by_noun: dict[str, list[Thing]] = {}
    for thing in filter(None, parsed):
        by_noun.setdefault(thing.noun, []).append(thing)
    nouns = sorted(noun for noun, things in by_noun.items() if len(things) >= 3)

    with arguments.output.open("w", encoding="utf-8") as file:
        for number in range(arguments.chats):
            things = [Thing(**vars(rng.choice(by_noun[noun]))) for noun in rng.sample(nouns, 5)]
            turns = Chat(things, rng).write(rng.randint(6, 18))
            dialogue = Dialogue(id=f"synthetic-{number}", turns=turns)
            print(dialogue.model_dump_json(exclude_none=True), file=file)


if __name__ == "__main__":
    main()
