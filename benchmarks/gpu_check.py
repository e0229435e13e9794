"""Train and run both heads on a GPU, compare with the CPU in float32, and print throughput.

    python -m benchmarks.gpu_check

The weights are random and of the real sizes, so it needs no network and no data.
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image

from benchmarks.random_models import save_backbone, save_language_model
from recipes.synthetic_dialogues import Chat, Thing
from vlkit import Captioner, Resolver
from vlkit.data.dialogue import Dialogue
from vlkit.loading.backbone import BackboneName
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.resolver.recipe import ResolverRecipe, train_resolver
from vlkit.training.run import RunOptions, read_recipe
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.regions import RegionSettings

EXAMPLES = sorted((Path(__file__).parents[1] / "examples" / "photos").iterdir())
NOUNS = "cat cup rocket woman man table camera spoon".split()
PHOTOS, BATCH = 384, 48
STAGE = {"epochs": 1, "batch_size": BATCH}
GPU = sys.argv[1] if len(sys.argv) > 1 else "cuda"


def make_photos(folder: Path) -> list[Path]:
    rng, rows = random.Random(0), []
    folder.mkdir()
    for number in range(PHOTOS):
        photo = Image.open(rng.choice(EXAMPLES)).rotate(rng.uniform(-20, 20))
        photo.resize((640, 480)).save(folder / f"{number}.jpg")
        captions = [
            "a {} next to a {} in front of a {}".format(*rng.sample(NOUNS, 3)) for _ in range(5)
        ]
        rows.append(json.dumps({"file_name": f"{number}.jpg", "captions": captions}))
    (folder / "metadata.jsonl").write_text("\n".join(rows))
    return sorted(folder.glob("*.jpg"))


def make_chats() -> list[Dialogue]:
    things = [Thing(noun, ["red"], noun, ["on", "a", "table"]) for noun in NOUNS]
    return [Dialogue(turns=Chat(things, random.Random(seed)).write(18)) for seed in range(8)]


def compare_training(train, recipe_class, changes: dict, folder: Path, data) -> None:
    """Print each stage's first and last loss, and its median time a step, on each device."""
    for device, precision in [(GPU, "bf16"), ("cpu", "no")]:
        steps: dict[str, list[tuple[float, float]]] = {}

        def note(report, steps=steps) -> None:
            if report.loss is not None:
                steps.setdefault(report.stage, []).append((time.perf_counter(), report.loss))

        recipe = read_recipe(None, recipe_class, changes | {"precision": precision})
        train(recipe, RunOptions(folder / precision, device=device, report=note), data)
        for stage, own in steps.items():
            times, losses = zip(*own, strict=True)
            seconds = statistics.median(b - a for a, b in zip(times, times[1:], strict=False))
            print(
                f"{stage} on {device}: loss {losses[0]:.4f} to {losses[-1]:.4f}, "
                f"{seconds:.3f} s a step"
            )


def check_captioning(folder: Path, backbone: str, photos: list[Path], decoder: dict) -> None:
    changes = {
        "start_from": "scratch",
        "backbone": {"name": backbone},
        "architecture": {"dropout": 0.0},
        "cross_entropy": STAGE,
    } | decoder
    compare_training(train_captioner, CaptionerRecipe, changes, folder, [photos[0].parent])
    embeddings, captions = [], []
    for device, dtype in [(GPU, torch.bfloat16), ("cpu", torch.float32)]:
        encoder = ImageEncoder(
            BackboneName(name=backbone).fetch(), RegionSettings(), torch.device(device), dtype
        )
        embeddings.append(encoder.encode([encoder.view(p) for p in photos[:16]]).embedding.cpu())
        captioner = Captioner.from_pretrained(folder / "bf16", device=device)
        captions.append([result.caption for result in captioner(photos[:16])])
        if dtype == torch.bfloat16:
            list(captioner(photos))
            start = time.perf_counter()
            list(captioner(photos * 3))
            print(
                f"captioning on {device}: "
                f"{3 * PHOTOS / (time.perf_counter() - start):.0f} photos a second"
            )
    print(
        f"least cosine between the devices' embeddings: "
        f"{torch.cosine_similarity(*embeddings).min():.4f}"
    )
    print(f"same caption on both: {sum(a == b for a, b in zip(*captions, strict=True))} of 16")


def check_resolving(folder: Path, backbone: str, language_model: str) -> None:
    changes = {
        "start_from": "scratch",
        "backbone": {"name": backbone},
        "crdg": {"language_model": language_model},
        "describing": {"epochs": 1},
        "linking": {"epochs": 2},
    }
    chats = make_chats()
    compare_training(train_resolver, ResolverRecipe, changes, folder, chats)
    answers = []
    for device in (GPU, "cpu"):
        resolver = Resolver.from_pretrained(folder / "bf16", device=device)
        list(resolver.conversation(EXAMPLES).extend(chats[1].turns[:4]))
        start = time.perf_counter()
        answers.append(list(resolver.conversation(EXAMPLES).extend(chats[0].turns)))
        print(
            f"resolving on {device}: "
            f"{len(answers[-1]) / (time.perf_counter() - start):.1f} mentions a second"
        )
    pairs = list(zip(*answers, strict=True))
    gap = max(abs(a.ranking[0].probability - b.ranking[0].probability) for a, b in pairs)
    same = sum((a.description, a.referents) == (b.description, b.referents) for a, b in pairs)
    print(
        f"same description and image on both: {same} of {len(pairs)}; "
        f"probabilities within {gap:.1e}"
    )


def main() -> None:
    print(torch.cuda.get_device_name() if GPU == "cuda" else GPU, f"and {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["VLKIT_CACHE"] = str(folder / "cache")
        backbone = str(save_backbone(folder / "backbone"))
        photos, language = make_photos(folder / "photos"), str(save_language_model(folder / "lm"))
        (lexicon := folder / "lexicon.txt").write_text(f"-: {', '.join(NOUNS)}")
        decoders = {
            "words": {"self_critical": STAGE},
            "sentences": {
                "regions": {"unmerged": 0.5, "segments": 16},
                "language_model": {"name": language},
                "lexicon": lexicon,
            },
        }
        for kind, decoder in decoders.items():
            check_captioning(folder / kind, backbone, photos, decoder)
        check_resolving(folder / "resolver", backbone, language)


if __name__ == "__main__":
    main()
