"""A Game Of Sorts (Willemsen, Kalpakchi and Skantze, LREC 2022), with the mentions and
descriptions of Willemsen, Qian and Skantze (SIGDIAL 2023)."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from vlkit.data.dialogue import Dialogue, Mention, Turn
from vlkit.data.text_files import parse_json, read_text
from vlkit.errors import DataError, explain
from vlkit.vision.files import find_images

LOG = "*_log_interaction_all.jsonl"
GOLD = "gt_manual_7"


def read_agos(folder: Path, descriptions: str = GOLD, reduced: bool = False) -> list[Dialogue]:
    """Read a folder that holds the authors' two repositories, at any depth.

    `descriptions` names one of their description files. With `reduced`, a turn's candidates are
    the images that the players have not ranked yet. A set that lacks images gets none.
    """
    try:
        return _read(folder, descriptions, reduced)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{folder}: not A Game Of Sorts as published ({explain(error)})") from error


def _read(folder: Path, descriptions: str, reduced: bool) -> list[Dialogue]:
    files = {path.stem: path for path in find_images([folder], quiet=True)}
    boards = {b["game_id"]: b["image_ids"] for b in _records(folder, "*_game_config.jsonl")}
    spans = {_key(entry): entry["annotations"] for entry in _records(folder, "annotations.jsonl")}
    (described,) = _records(folder, f"{descriptions}.json")

    turns: dict[tuple[str, str], list[Turn]] = defaultdict(list)
    for message in _records(folder, LOG):
        if "body_text" not in message:
            continue
        interaction, round_, number = _key(message)
        labels = described[interaction][round_][number]
        pairs = zip(spans.get(_key(message), []), labels.get("descriptions", []), strict=True)
        mentions = [
            Mention(
                start=span["start"],
                end=span["end"],
                referents=span["image_ids"],
                description=label["description"],
            )
            for span, label in pairs
        ]
        turns[interaction, message["game_id"]].append(
            Turn(
                speaker=message["username"],
                text=message["body_text"],
                round=round_,
                candidates=labels["images_state"]["unranked"] if reduced else None,
                mentions=mentions,
            )
        )
    return [
        Dialogue(
            id=interaction,
            topic=re.sub(r"^game_\d+_|_\d+$", "", game).replace("-", " "),
            images={n: files[n] for n in boards[game]} if files.keys() >= set(boards[game]) else {},
            turns=own,
        )
        for (interaction, game), own in turns.items()
    ]


def _key(entry: dict[str, Any]) -> tuple[str, str, str]:
    return entry["interaction_id"], str(entry["round_number"]), str(entry["message_number"])


def _records(folder: Path, pattern: str) -> list[Any]:
    if (path := min(folder.rglob(pattern), default=None)) is None:
        raise DataError(f"{folder}: found no {pattern}, which A Game Of Sorts needs")
    return [record for _, record in parse_json(read_text(path), path)]
