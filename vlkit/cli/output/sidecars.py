"""A caption in a .txt file beside its image, as image-generation trainers expect."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from vlkit.cli.output.destination import write_whole
from vlkit.errors import explain


class Sidecars:
    def __init__(self, images: Iterable[str], overwrite: bool) -> None:
        self.overwrite = overwrite
        owners = defaultdict(list)
        for image in images:
            owners[_sidecar(image)].append(image)
        self._clashes = {text: own for text, own in owners.items() if len(own) > 1}

    def is_kept(self, image: str) -> bool:
        exists = os.path.lexists(_sidecar(image)) and os.path.isfile(image)
        return exists and not self.overwrite and _sidecar(image) not in self._clashes

    def write(self, image: str, caption: str) -> str | None:
        """Returns the cause if it cannot."""
        text = Path(_sidecar(image))
        if own := self._clashes.get(str(text)):
            return f"{' and '.join(map(os.path.basename, own))} would share {text.name}"
        try:
            if not self.is_kept(image):
                write_whole(text, f"{caption}\n")
        except OSError as error:
            return f"cannot write its sidecar: {explain(error)}"
        return None


def _sidecar(image: str) -> str:
    stem, suffix = os.path.splitext(image)
    return os.path.abspath(f"{image if suffix == '.txt' else stem}.txt")  # never the image itself
