"""Small inputs and recipes that several tests share."""

import json
import random
import socket
import subprocess
import sys
from pathlib import Path

import torch
from PIL import Image, ImageDraw

from recipes.synthetic_dialogues import Chat, Thing
from vlkit.captioning.config import Architecture, CaptionerConfig
from vlkit.captioning.model.word_model import WordModel
from vlkit.data.dialogue import Dialogue
from vlkit.resolution.requests.request import Phrase
from vlkit.text.vocabulary import Vocabulary
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.resolver.marked_turns import pieces_of
from vlkit.training.resolver.recipe import ResolverRecipe
from vlkit.training.run import read_recipe
from vlkit.vision.regions import Regions, RegionSettings

ROOT = Path(__file__).parents[1]
PHOTOS = ROOT / "examples" / "photos"
COLOURS = ["red", "green", "blue"]
WORDS = "a the of with and in on red white dog cat laptop table sitting".split()


def launch(processes, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--nproc-per-node {processes} --master-addr 127.0.0.1 --master-port {port}".split()
    command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", "vlkit", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stderr


def shape(colour, seed=0):
    image, corner = Image.new("RGB", (96, 64), "white"), random.Random(seed).uniform(0, 12)
    ImageDraw.Draw(image).rectangle((corner, corner, 70 + seed % 25, 50 + seed // 25 % 14), colour)
    return image


def phrase(marked):
    """The one phrase of a turn in the reader's markup."""
    pieces = [piece for piece in pieces_of(marked) if piece.role]
    return Phrase(role=pieces[0].role, start=0, end=1, parts=[p.part for p in pieces if p.part])


def write_shapes(folder, count, noun="box"):
    folder.mkdir(exist_ok=True)
    with (folder / "metadata.jsonl").open("w") as file:
        for number in range(count):
            colour = COLOURS[number % 3]
            shape(colour, number).save(folder / f"{number}.png")
            captions = [f"A {colour} {noun}.", f"a {colour} {noun} on paper"][: 1 + number % 2]
            print(json.dumps({"file_name": f"{number}.png", "captions": captions}), file=file)
    return folder


def tiny_captioner_fields(backbone, epochs=2, **schedule):
    return {
        "start_from": "scratch",
        "precision": "no",
        "backbone": {"name": backbone},
        "regions": {"count": 16},
        "architecture": {"width": 32, "heads": 2, "decoder_layers": 1, "dropout": 0.0},
        "cross_entropy": {
            "epochs": epochs,
            "batch_size": 8,
            "learning_rate": 5e-3,
            "patience": None,
        }
        | schedule,
    }


def tiny_captioner_recipe(backbone, epochs=2, **changes):
    return read_recipe(None, CaptionerRecipe, tiny_captioner_fields(backbone, epochs) | changes)


def tiny_sentence_fields(backbone, language_model, folder, epochs, **schedule):
    (folder / "lexicon.txt").write_text("box: *crate, carton\n-: *paper=sheet, kite\n")
    return tiny_captioner_fields(backbone, epochs, **schedule) | {
        "regions": {"count": 16, "unmerged": 0.5, "segments": 4},
        "language_model": {"name": language_model, "rank": 4, "picture_tokens": 2},
        "lexicon": str(folder / "lexicon.txt"),
    }


def tiny_resolver_fields(backbone, language_model):
    return {
        "start_from": "scratch",
        "precision": "no",
        "backbone": {"name": backbone},
        "crdg": {"language_model": language_model, "window": 3, "stride": 4},
        "describing": {"epochs": 2, "learning_rate": 5e-3},
        "linking": {"epochs": 5},
    }


def tiny_resolver_recipe(backbone, language_model):
    return read_recipe(None, ResolverRecipe, tiny_resolver_fields(backbone, language_model))


def chats(count, length=14):
    def things():
        return [Thing(colour, [colour], "box", ["on", "a", "table"]) for colour in COLOURS]

    turns = (Chat(things(), random.Random(seed)).write(length) for seed in range(count))
    return [Dialogue(id=f"chat-{number}", turns=own) for number, own in enumerate(turns)]


def random_model(seed=0, **parts):
    torch.manual_seed(seed)
    sizes = {"width": 16, "heads": 2, "encoder_layers": 2, "decoder_layers": 2, "max_words": 12}
    config = CaptionerConfig(
        backbone=None,
        regions=RegionSettings(),
        architecture=Architecture(**sizes | parts),
        embedding_size=6,
        feature_size=10,
    )
    return WordModel(config, Vocabulary(WORDS)).eval()


def random_regions(images=3, count=5, seed=0):
    generator = torch.Generator().manual_seed(seed)
    corner, size = (torch.rand(images, count, 2, generator=generator) / 2 for _ in range(2))
    return Regions.dense(
        torch.randn(images, 6, generator=generator),
        torch.randn(images, count, 10, generator=generator),
        torch.cat([corner, corner + size], dim=-1),
    )
