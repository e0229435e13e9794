"""Peak memory as the data grows tenfold, in training and in captioning.

    python -m benchmarks.memory

The models are tiny and the data is synthetic, but the features have their real size. Needs 4 GB of
scratch space. Each captioning run is killed part-way, resumed and checked.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image

from benchmarks.random_models import save_backbone
from benchmarks.speed.timing import peak_megabytes
from vlkit.captioning.config import Architecture
from vlkit.training.captioner.corpus import Corpus, Photos
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.captioner.word_models import new_model
from vlkit.training.captioner.word_objectives import CrossEntropy
from vlkit.training.run import Run, RunOptions, read_recipe
from vlkit.vision.regions import Regions, RegionSettings
from vlkit.vision.store import FeatureStore

TINY = {"width": 16, "heads": 2, "decoder_layers": 1, "positions": "none", "aora": "none"}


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
    model = new_model(Architecture(**TINY), None, RegionSettings(), corpus, 1, None)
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


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, os.environ["VLKIT_CACHE"] = Path(name), name
        print("| Work | Images | Peak RSS, MB |\n|---|---|---|")
        for count in (6_000, 60_000):
            peak = peak_megabytes("-m", __spec__.name, count, scratch / "run")
            print(f"| An epoch of training | {count:,} | {peak:,.0f} |", flush=True)
        model = tiny_captioner(scratch)
        for count in (10_000, 100_000):
            peak = caption_with_a_kill(count, model, scratch)
            print(f"| Captioning, killed and resumed | {count:,} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        train_on_features(int(sys.argv[1]), Path(sys.argv[2]))
    else:
        main()
