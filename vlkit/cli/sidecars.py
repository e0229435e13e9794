"""A caption in a .txt file beside its image, as image-generation trainers expect."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vlkit.cli.output import write_whole


class Sidecars:
    def __init__(self, images: Sequence[str], overwrite: bool) -> None:
        self.overwrite = overwrite
        owners = defaultdict(list)
        for image in images:
            owners[os.path.abspath(_sidecar(image))].append(image)
        self.clashes = {
            image: f"{' and '.join(Path(name).name for name in own)} would share {Path(text).name}"
            for text, own in owners.items()
            if len(own) > 1
            for image in own
        }

    def is_kept(self, image: str) -> bool:
        exists = os.path.lexists(_sidecar(image)) and os.path.isfile(image)
        return exists and not self.overwrite and image not in self.clashes

    def write(self, image: str, caption: str) -> None:
        if image not in self.clashes and not self.is_kept(image):
            write_whole(Path(_sidecar(image)), f"{caption}\n")


def _sidecar(image: str) -> str:
    stem, suffix = os.path.splitext(image)
    return f"{image if suffix == '.txt' else stem}.txt"  # never the image itself
