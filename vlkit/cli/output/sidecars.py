"""A caption in a .txt file beside its image, as image-generation trainers expect."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from vlkit.cli.output.destination import write_whole
from vlkit.data.text_files import read_text
from vlkit.errors import DataError, explain


class Sidecars:
    def __init__(self, images: Iterable[str], overwrite: bool) -> None:
        self.overwrite = overwrite
        owners = defaultdict(list)
        for image in images:
            owners[_sidecar(image)].append(image)
        self._clashes = {text: own for text, own in owners.items() if len(own) > 1}
        self._owners = owners

    def to_write(self) -> list[Path]:
        single = ((text, own) for text, own in self._owners.items() if len(own) == 1)
        return [Path(text) for text, (image,) in single if not self.is_kept(image)]

    def is_kept(self, image: str) -> bool:
        text = _sidecar(image)
        if self.overwrite or text in self._clashes:
            return False
        return os.path.lexists(text) and os.path.isfile(image) and not _holds(text, "")

    def retract(self, image: str, caption: str) -> None:
        """Empty the sidecar of a photo that has changed, unless someone edited it."""
        if _holds(_sidecar(image), caption):
            write_whole(Path(_sidecar(image)), "")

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


def _holds(sidecar: str, caption: str) -> bool:
    try:
        return os.path.isfile(sidecar) and read_text(Path(sidecar)).strip() == caption.strip()
    except DataError:  # text that we cannot read is someone's all the same
        return False


def _sidecar(image: str) -> str:
    stem, suffix = os.path.splitext(image)
    return os.path.abspath(f"{image if suffix == '.txt' else stem}.txt")  # never the image itself
