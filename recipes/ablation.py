"""Train and score the talk's module rows and position rows, and write its two tables.

    python recipes/ablation.py --data flickr8k --output runs/ablation

The data needs train, validation and test splits. Run the command again to go on where it stopped.
Several may share one output folder, each with its own --seeds. Needs the `meteor` extra and Java.
"""

import argparse
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jinja2 import Template

from vlkit import Captioner
from vlkit.captioning.model.word_model import WordModel
from vlkit.cli.output.pages import thumbnail
from vlkit.data.captions import CaptionedImage, locate_images, read_captions
from vlkit.loading.model_folder import write_json
from vlkit.metrics.bootstrap import paired_bootstrap
from vlkit.metrics.captions import NAMES, CaptionScores, score_captions
from vlkit.metrics.meteor import meteor
from vlkit.training.captioner.recipe import CaptionerRecipe
from vlkit.training.captioner.stages import train_captioner
from vlkit.training.run import RunOptions, read_recipe
from vlkit.vision.regions import Regions
from vlkit.vision.store import FeatureStore

ORT, FULL = "ORT", "ORT + ASFA + AORA two-sided"
PLAIN = {"positions": "geometry", "asfa": False, "aora": "none"}
ROWS = {
    ORT: {},
    "ORT + ASFA": {"asfa": True},
    "ORT + AORA one-sided": {"aora": "one_sided"},
    "ORT + AORA two-sided": {"aora": "two_sided"},
    "ORT + ASFA + AORA one-sided": {"asfa": True, "aora": "one_sided"},
    FULL: {"asfa": True, "aora": "two_sided"},
    "No positions": {"positions": "none"},
    "Order by area": {"positions": "area"},
    "Order by x": {"positions": "x"},
    "Order by y": {"positions": "y"},
    "Signed geometry": {"positions": "signed_geometry"},
    "ORT + ASFA on features": {"asfa": True, "asfa_scales": "features"},
    "ORT + AORA as a power": {"aora": "two_sided", "aora_form": "power"},
}
_NAMES = list(ROWS)
TABLES = {
    "Modules": _NAMES[:6],
    "Positions": [*_NAMES[6:10], ORT, "Signed geometry", "ORT + AORA two-sided"],
    "Other readings": _NAMES[11:],
}
COLUMNS = dict(
    zip(
        [*NAMES[:4], "meteor", *NAMES[4:]],
        ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr-D"],
        strict=True,
    )
)
PAGE = """<!doctype html><meta charset="utf-8"><title>Captions side by side</title>
<table cellpadding="8"><tr><th><th>A person<th>{{ names | join("<th>" | safe) }}
{% for picture, captions in rows %}<tr><td><img src="{{ picture.uri }}" alt="">
{% for caption in captions %}<td>{{ caption }}{% endfor %}{% endfor %}</table>"""


def spreads(model: WordModel, regions: Regions) -> dict[str, float]:
    """How much each module's weights vary within an image. Near 0, the module does nothing."""
    tokens, _, mask = model.encoder.embed(regions)
    layer, found = model.encoder.layers[0], {}
    if salience := model.encoder.salience:
        found["g"] = salience(tokens, mask).exp().std(dim=1).mean().item()
    if layer.relations and (weights := layer.relations.relation_weights):
        found["r"] = weights(layer.norm(tokens)).flatten(2).std(dim=2).mean().item()
    return found


def run(row: str, seed: int, arguments: argparse.Namespace, test: Sequence[CaptionedImage]) -> None:
    folder = result_path(arguments.output, row, seed).with_suffix("")
    changes = {"seed": seed, "architecture": PLAIN | ROWS[row]}
    recipe = read_recipe(arguments.config, CaptionerRecipe, changes)
    scores = train_captioner(recipe, RunOptions(folder, resume=True), [arguments.data])
    if not is_leader():
        return
    writer = Captioner.from_pretrained(folder, beams=3).writer
    store = FeatureStore(writer.encoder.identity)
    keys = store.fill(writer.encoder, [image.image for image in test])
    if errors := [key for key in keys if not isinstance(key, str)]:
        raise SystemExit(f"a test photo cannot be read: {errors[0]}")
    batches = (store.read(keys[start : start + 64]) for start in range(0, len(keys), 64))
    with torch.no_grad():
        result = {
            "validation": max(scores.values()),
            "parameters": sum(parameter.numel() for parameter in writer.model.parameters()),
            "spreads": spreads(writer.model, store.read(keys[:64]).to(writer.device)),
            "captions": [c.caption for batch in batches for c in writer.write_regions(batch)],
        }
    result["meteor"] = meteor(result["captions"], [image.captions for image in test])[0]
    write_json(result_path(arguments.output, row, seed), result)
    shutil.rmtree(folder / "run")  # only resuming needs it, and it is ten times the model


def result_path(output: Path, row: str, seed: int) -> Path:
    return output / f"{'-'.join(row.lower().replace('+', '').split())}-seed{seed}.json"


def is_leader() -> bool:
    return not int(os.environ.get("RANK", 0))


def tables(results: dict[str, list[dict]], references: list[list[str]]) -> str:
    """Each cell is the mean over seeds, with their standard deviation."""
    scores = {
        row: [score_captions(result["captions"], references) for result in own]
        for row, own in results.items()
    }
    pooled = {row: sum(s.statistics for s in own) for row, own in scores.items()}

    def line(row: str) -> str:
        own = [s.corpus | result for s, result in zip(scores[row], results[row], strict=True)]
        cells = [
            f"{np.mean(values):.3f}" + (f" ±{np.std(values, ddof=1):.3f}" if values[1:] else "")
            for values in ([one[key] for one in own] for key in [*COLUMNS, "validation"])
        ]
        gain = paired_bootstrap(pooled[row], pooled[ORT], CaptionScores.from_sum)[-1]
        p = "< 0.01" if gain.p_value < 0.005 else f"{gain.p_value:.2f}"
        test = "" if row == ORT else f"{gain.difference:+.3f} (p {p})"
        varied = ", ".join(
            f"{key} {np.mean([one['spreads'][key] for one in own]):.2f}"
            for key in own[0]["spreads"]
        )
        return " | ".join([row, *cells, test, f"{own[0]['parameters']:,}", varied])

    headers = [*COLUMNS.values(), "Validation", "Against ORT", "Parameters", "Spread"]
    return "\n".join(
        f"| {title} | {' | '.join(headers)} |\n{'|---' * (len(headers) + 1)}|\n"
        + "".join(f"| {line(row)} |\n" for row in rows if row in results)
        for title, rows in TABLES.items()
    )


def side_by_side(results: dict[str, list[dict]], test: Sequence[CaptionedImage]) -> str:
    """Evenly spaced photos, so that nobody picks the flattering ones."""
    names = [name for name in (ORT, FULL) if name in results]
    rows = [
        (
            thumbnail(image.image, 224),
            [image.captions[0], *(results[n][0]["captions"][at] for n in names)],
        )
        for at, image in list(enumerate(test))[:: max(1, len(test) // 8)]
    ]
    return Template(PAGE, autoescape=True).render(names=names, rows=rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--config", type=Path, default=Path(__file__).with_suffix(".toml"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    arguments = parser.parse_args()
    rows = list(dict.fromkeys([ORT, *arguments.rows]))
    test = [image for image in read_captions(arguments.data) if image.split == "test"]
    if not test:
        parser.error(f"{arguments.data} has no test split")
    locate_images(test, arguments.data)

    paths = {(r, s): result_path(arguments.output, r, s) for s in arguments.seeds for r in rows}
    for (row, seed), path in paths.items():
        if not path.exists():
            run(row, seed, arguments, test)
    if is_leader():
        results = {r: [json.loads(paths[r, s].read_bytes()) for s in arguments.seeds] for r in rows}
        print(text := tables(results, [image.captions for image in test]))
        (arguments.output / "tables.md").write_text(text, "utf-8")
        (arguments.output / "examples.html").write_text(side_by_side(results, test), "utf-8")


if __name__ == "__main__":
    main()
