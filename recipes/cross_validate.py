"""Cross-validate the resolver by image set, and print the paper's table with our rows added.

    python recipes/cross_validate.py --agos DIR --photobook DIR --synthetic FILE --output DIR

Each image set that has its images is held out in turn, with its share of PhotoBook's folders.
Run the command again to go on where it stopped.
"""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from vlkit.data.answers import Answer
from vlkit.data.chats.agos import read_agos
from vlkit.data.dialogue import Dialogue, Turn
from vlkit.data.dialogue_files import read_dialogues
from vlkit.metrics.image_text import text_similarity
from vlkit.metrics.references import RETRIEVAL, ReferenceScores
from vlkit.resolution.conversation import Conversation
from vlkit.resolution.crdg.describer import Describer
from vlkit.resolution.models import Models
from vlkit.resolution.resolver import Resolver
from vlkit.resolution.results import as_record
from vlkit.storage import atomic
from vlkit.training.resolver.recipe import ResolverRecipe, train_resolver
from vlkit.training.run import RunOptions, read_recipe

RELEASED = {
    "Mention": "heuristic_mention",
    "Substitution": "heuristic_substitution",
    "Coreference chain": "coref_chain_{}",
    "Coreference set": "coref_set_{}",
    "GPT-2 XL CRDG": "gpt2_{}",
    "GPT-3 CRDG": "gpt3_{}",
    "Gold": "gt_manual_{}",
    "Gold, whole dialogue": "gt_manual_full",
}
SETTINGS = {"all nine": False, "reduced": True}


def answer(models: Models, dialogue: Dialogue, turns: Iterable[Turn], plain: bool) -> list[Answer]:
    """Answer with the descriptions that `turns` hold, and the candidates of `dialogue`."""
    asked = (
        own.model_copy(update={"mentions": turn.mentions})
        for own, turn in zip(dialogue.turns, turns, strict=True)
    )
    models = replace(models, linker=None) if plain else models
    chat = Conversation.start(models, dialogue.images, dialogue.topic)
    return [Answer(**as_record(dialogue.id, one)) for one in chat.stream(asked, described=True)]


def describe(models: Models, dialogue: Dialogue, folder: Path, find: bool = False) -> list[Turn]:
    """The CRDG's reading of a dialogue, which is slow, so it is kept."""
    path = folder / f"{dialogue.id}{'-found' if find else ''}.json"
    if not path.exists():
        turns = [t.model_copy(update={"mentions": None}) if find else t for t in dialogue.turns]
        read = Dialogue(turns=list(Describer(models.crdg).read(turns)))
        with atomic(path) as scratch:
            scratch.write_text(read.model_dump_json(), "utf-8")
    return Dialogue.model_validate_json(path.read_bytes()).turns


def count_no_match(models: Models, dialogue: Dialogue, turns: list[Turn]) -> Counter[str]:
    """Take each image away in turn, for the whole dialogue, and see what its mentions get."""
    counts: Counter[str] = Counter()
    gold = {(n, m.start): m.referents for n, m in dialogue.labelled()}
    for absent in [None, *dialogue.images]:
        names = [name for name in dialogue.images if name != absent]
        fewer = [
            turn.model_copy(
                update={"candidates": [n for n in turn.candidates or names if n != absent]}
            )
            for turn in dialogue.turns
        ]
        images = {name: dialogue.images[name] for name in names}
        case = "present" if absent is None else "removed"
        for one in answer(
            models, Dialogue(turns=fewer, images=images, topic=dialogue.topic), turns, False
        ):
            referents = gold.get((one.turn, one.start)) or []
            if len(referents) == 1 and absent in (None, referents[0]):
                counts[case] += 1
                counts[f"{case} {one.status}"] += 1
                if absent is None and one.status != "no_match":
                    counts[f"right {one.status}"] += one.ranking[0].image == referents[0]
    return counts


def chance(dialogues: list[Dialogue]) -> dict[str, float]:
    ranks = [
        np.arange(1, len(names) + 1)
        for dialogue in dialogues
        for number, mention in dialogue.labelled()
        for names in [dialogue.turns[number].candidates or dialogue.images]
        if len(mention.referents) == 1 and mention.referents[0] in names
    ]
    each = [[1 / len(r), (1 / r).mean(), (1 / np.log2(1 + r)).mean()] for r in ranks]
    return dict(zip(RETRIEVAL, np.mean(each, axis=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agos", type=Path, required=True)
    parser.add_argument("--photobook", type=Path, help="a folder with gold.jsonl and images/")
    parser.add_argument("--synthetic", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--window", choices=["3", "7", "13", "full"], default="7")
    parser.add_argument("--config", type=Path, default=Path(__file__).with_name("resolver.toml"))
    arguments = parser.parse_args()
    window = arguments.window

    recipe = read_recipe(
        arguments.config,
        ResolverRecipe,
        {"crdg": {"window": 0 if window == "full" else int(window)}},
    )
    gold = {s: read_agos(arguments.agos, f"gt_manual_{window}", r) for s, r in SETTINGS.items()}
    synthetic = read_dialogues(arguments.synthetic) if arguments.synthetic else []
    games = read_dialogues(arguments.photobook / "gold.jsonl") if arguments.photobook else []
    folders = sorted(p.name for p in (arguments.photobook / "images").iterdir()) if games else []
    topics = sorted(
        {dialogue.topic for dialogue in gold["all nine"] if dialogue.images}, reverse=True
    )

    def fold_of(game: Dialogue) -> str:
        return topics[folders.index(next(iter(game.images.values())).parent.name) % len(topics)]

    scores: dict[tuple[str, str], ReferenceScores] = {}
    statuses: dict[str, Counter[str]] = {"A Game Of Sorts": Counter(), "PhotoBook": Counter()}

    def score(
        row: str, column: str, dialogue: Dialogue, turns: Iterable[Turn], plain: bool
    ) -> None:
        answers = answer(models, dialogue, turns, plain)
        scores.setdefault((row, column), ReferenceScores()).add(dialogue, answers)

    for topic in topics:
        output = arguments.output / topic.replace(" ", "-")
        if not (output / "config.json").exists():
            training = [dialogue for dialogue in gold["all nine"] if dialogue.topic != topic]
            linking = [game for game in games if fold_of(game) != topic]
            train_resolver(recipe, RunOptions(output, resume=True), training + synthetic, linking)
    if int(os.environ.get("RANK", 0)):  # under a launcher, one process scores
        return

    text_encoder = None
    for topic in topics:
        output = arguments.output / topic.replace(" ", "-")
        models = Resolver.from_pretrained(output).models
        models.text_encoder = text_encoder = text_encoder or models.text_encoder  # and its cache
        held_out = [index for index, d in enumerate(gold["all nine"]) if d.topic == topic]
        for row, name in RELEASED.items():
            if any(arguments.agos.rglob(f"{name.format(window)}.json")):
                released = read_agos(arguments.agos, name.format(window))
                for setting, index in ((s, i) for s in SETTINGS for i in held_out):
                    score(row, setting, gold[setting][index], released[index].turns, plain=True)
        for index in held_out:
            dialogue = gold["all nine"][index]
            described = describe(models, dialogue, output / "run")
            found = describe(models, dialogue, output / "run", find=True)
            for setting in SETTINGS:
                own = gold[setting][index]
                score("vlkit, plain CRDG", setting, own, described, plain=True)
                score("vlkit", setting, own, described, plain=False)
                score(
                    "vlkit, no topic",
                    setting,
                    own.model_copy(update={"topic": None}),
                    described,
                    False,
                )
                score("vlkit, finding mentions", setting, own, found, plain=False)
            statuses["A Game Of Sorts"] += count_no_match(models, dialogue, described)
        for game in (game for game in games if fold_of(game) == topic):
            described = describe(models, game, output / "run")
            score("Mention", "PhotoBook", game, map(self_described, game.turns), plain=True)
            score("vlkit, plain CRDG", "PhotoBook", game, described, plain=True)
            score("vlkit", "PhotoBook", game, described, plain=False)
            statuses["PhotoBook"] += count_no_match(models, game, described)

    results = {
        ("Chance", setting): chance([d for d in gold[setting] if d.images]) for setting in SETTINGS
    }
    for key, own in scores.items():
        results[key] = own.summary()
        if own.descriptions and key[1] == "all nine":
            results[key]["description_similarity"] = text_similarity(own.descriptions, text_encoder)
    print_tables(results, statuses)
    everything = {" / ".join(key): value for key, value in results.items()} | statuses
    (arguments.output / "results.json").write_text(json.dumps(everything, indent=1), "utf-8")


def self_described(turn: Turn) -> Turn:
    mentions = [m.model_copy(update={"description": turn.words_at(m)}) for m in turn.mentions or []]
    return turn.model_copy(update={"mentions": mentions})


def print_tables(results: dict[tuple[str, str], dict], statuses: dict[str, Counter[str]]) -> None:
    def table(column: str, keys: list[str]) -> None:
        print(f"\n| {column} | {' | '.join(keys)} |\n|---|{'---|' * len(keys)}")
        for (row, own_column), summary in results.items():
            if own_column == column and keys[0] in summary:
                print(f"| {row} | {' | '.join(cell(summary, key) for key in keys)} |")

    def cell(summary: dict, key: str) -> str:
        bounds = summary.get("intervals", {}).get(key)
        value = f"{summary[key]:.3f}" if key in summary else ""
        return value + (" ({:.2f}–{:.2f})".format(*bounds) if bounds else "")

    for column in dict.fromkeys(column for _, column in results):
        table(column, [*RETRIEVAL, "calibration_error"])
    described = [f"description_{name}" for name in ("bleu4", "rouge_l", "jaccard", "similarity")]
    table("all nine", [*described, "plural_jaccard", "span_f1"])
    for data, counts in statuses.items():
        print(f"\n{data}: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
