"""Peak memory as the data grows tenfold, in training, in captioning and in a chat.

    python -m benchmarks.memory [--only images|chats] [--turns 70 700 7000]

For images, the models are tiny and the data is synthetic, but the features have their real size.
That needs 4 GB of scratch space. Each captioning run is killed part-way, resumed and checked.
The chats are the bundled resolver's, and say the same few things over and over.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import torch
from PIL import Image

from benchmarks.random_models import save_backbone
from benchmarks.speed.timing import peak_megabytes, seconds
from vlkit import Resolver, read_dialogues
from vlkit.captioning.config import Architecture, CaptionerConfig
from vlkit.training.captioner.corpus import Corpus, Photos
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.captioner.words.models import new_word_model
from vlkit.training.captioner.words.objectives import CrossEntropy
from vlkit.training.run import Run, RunOptions, read_recipe
from vlkit.vision.regions import Regions, RegionSettings
from vlkit.vision.store import FeatureStore

TINY = {"width": 16, "heads": 2, "decoder_layers": 1, "positions": "none", "aora": "none"}
EXAMPLES = Path(__file__).parents[1] / "examples"


def train_on_features(count: int, output: Path) -> None:
    store, keys = FeatureStore({"source": "random"}), list(map(str, range(count)))
    regions = Regions.dense(torch.rand(200, 768), torch.rand(200, 40, 768), torch.rand(200, 40, 4))
    batches = (keys[start : start + 200] for start in range(0, count, 200))
    store.write((batch, regions) for batch in batches if batch[0] not in store)
    captions = [
        [f"a photo of thing {(row + n) % 99} on a table" for n in range(5)] for row in range(count)
    ]
    corpus = Corpus(Photos(captions, lambda rows: store.read([keys[row] for row in rows])))
    recipe = read_recipe(None, CaptionerRecipe, {"cross_entropy": {"epochs": 1, "batch_size": 64}})
    config = CaptionerConfig(
        backbone=None,
        regions=RegionSettings(),
        architecture=Architecture(**TINY),
        embedding_size=768,
        feature_size=768,
    )
    model = new_word_model(config, corpus, 1, None)
    objective = CrossEntropy(model, corpus, recipe.cross_entropy)
    Run(recipe, RunOptions(output, overwrite=True), []).stage(
        "main", objective, recipe.cross_entropy
    )


def tiny_captioner(scratch: Path) -> Path:
    (data := scratch / "data").mkdir()
    Image.linear_gradient("L").save(data / "a.jpg")
    (data / "a.txt").write_text("a grey sky\n" * 2)
    changes = {
        "start_from": "scratch",
        "backbone": {"name": str(save_backbone(scratch / "backbone", tiny=True))},
        "architecture": TINY,
        "cross_entropy": {"epochs": 30, "learning_rate": 0.01},
    }
    train_captioner(
        read_recipe(None, CaptionerRecipe, changes), RunOptions(scratch / "model"), [data]
    )
    return scratch / "model"


def caption_with_a_kill(count: int, model: Path, scratch: Path) -> float:
    (folder := scratch / f"photos-{count}").mkdir()
    for number in range(count):
        os.symlink(scratch / "data" / "a.jpg", folder / f"{number}.jpg")
    out = folder.with_suffix(".jsonl")
    command = ["-m", "vlkit", "caption", folder, "--model", model, "-o", out, "--resume"]
    with subprocess.Popen([sys.executable, *command]) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size > 20 * count):
            time.sleep(0.1)
        process.kill()
    before = out.read_bytes()
    peak = peak_megabytes(*command)
    rows = list(map(json.loads, out.read_bytes().splitlines()))
    assert before.count(b"\n") < count == len(rows) == len({row["image"] for row in rows})
    assert out.read_bytes().startswith(before.rpartition(b"\n")[0])
    return peak


def hold_a_chat(count: int, report: Path) -> None:
    resolver, saved = Resolver.from_pretrained(), report.with_suffix(".json")
    turns = read_dialogues(EXAMPLES / "chat.txt")[0].turns
    resolver.conversation(EXAMPLES / "photos").extend(turns)  # loads the text tower
    chat = resolver.conversation(EXAMPLES / "photos")
    times = [seconds(lambda: chat.extend(islice(cycle(turns), count - 1)))]
    (last,) = chat.add("A", "the cat", mentions=[(0, 7)])
    chat.save(saved)
    times += [seconds(lambda: resolver.restore(saved)), seconds(lambda: chat.correct(last, "cat"))]
    report.write_text(" | ".join(f"{own:.2f}" for own in times))


def peak_of(job: str, count: int, path: Path) -> float:
    return peak_megabytes("-m", __spec__.name, "--job", job, count, path)


def measure_images(scratch: Path) -> None:
    print("| Work | Images | Peak RSS, MB |\n|---|---|---|")
    for count in (6_000, 60_000):
        peak = peak_of("train", count, scratch / "run")
        print(f"| An epoch of training | {count:,} | {peak:,.0f} |", flush=True)
    model = tiny_captioner(scratch)
    for count in (10_000, 100_000):
        peak = caption_with_a_kill(count, model, scratch)
        print(f"| Captioning, killed and resumed | {count:,} | {peak:,.0f} |", flush=True)


def measure_chats(scratch: Path, lengths: list[int]) -> None:
    print("\n| Turns | Resolving, s | Restoring, s | Correcting the last, s | Peak RSS, MB |")
    print("|---|---|---|---|---|")
    # The photos' features are stored first, so that no row pays for the image tower.
    Resolver.from_pretrained().conversation(EXAMPLES / "photos")
    for count in lengths:
        peak = peak_of("chat", count, report := scratch / "chat.txt")
        print(f"| {count:,} | {report.read_text()} | {peak:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["images", "chats"])
    parser.add_argument("--turns", type=int, nargs="+", default=[70, 700, 7000])
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)  # one row, in its own process
    arguments = parser.parse_args()
    if arguments.job:
        job, count, path = arguments.job
        return {"train": train_on_features, "chat": hold_a_chat}[job](int(count), Path(path))
    with tempfile.TemporaryDirectory() as name:
        scratch, os.environ["VLKIT_CACHE"] = Path(name), name
        if arguments.only != "chats":
            measure_images(scratch)
        if arguments.only != "images":
            measure_chats(scratch, arguments.turns)


if __name__ == "__main__":
    main()
