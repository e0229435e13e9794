"""How often a model that vlkit does not use misses a photo among its folder's, from its caption.

python -m benchmarks.distinct photobook/images
"""

import argparse
from pathlib import Path
from statistics import mean

import torch

from vlkit import Captioner
from vlkit.loading.backbone import BackboneName
from vlkit.metrics.image_text import DEFAULT_JUDGE
from vlkit.runtime.hardware import choose_device
from vlkit.text.encoder import TextEncoder
from vlkit.vision.embeddings import EmbeddingSource
from vlkit.vision.files import find_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, help="holds a folder for each group of photos")
    groups = [list(find_images([f])) for f in sorted(parser.parse_args().folders.iterdir())]
    judge, device = BackboneName(name=DEFAULT_JUDGE).fetch(), choose_device()
    images, texts = EmbeddingSource(judge, device), TextEncoder.repeatable(judge, device)
    captioner = Captioner.from_pretrained()

    print("| Captions | Photos | Missed | Words | Uncertain |\n|---|---|---|---|---|")
    for name, write in [("Ordinary", captioner), ("`--distinct`", captioner.distinct)]:
        missed, results = [], []
        for group in groups:
            results += (own := list(write(group)))
            matches = texts([result.caption for result in own]) @ torch.stack(images.embed(group)).T
            missed += (matches.argmax(dim=1) != torch.arange(len(group))).tolist()
        words = mean(len(result.caption.split()) for result in results)
        doubted = mean(result.status != "ok" for result in results)
        print(f"| {name} | {len(missed)} | {mean(missed):.1%} | {words:.1f} | {doubted:.1%} |")


if __name__ == "__main__":
    main()
