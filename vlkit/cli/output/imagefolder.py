"""Why `datasets` would not load every row of a `metadata.jsonl`.

Asking `datasets` itself would take longer than captioning a small folder. A test holds these
rules to it.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from vlkit.errors import some_of

_SPLIT = re.compile(
    r"(^|[-._ 0-9/])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)[-._ 0-9/]"
)
_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_UNNAMEABLE = re.compile("[\ud800-\udfff\\\\]|::")
_TAKEN_FOR_PHOTOS = ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif".split()
_TAKEN_FOR_DATA = ".txt .csv .tsv .json .jsonl .parquet .xml .mp4 .mov .pdf".split()


def obstacles(metadata: Path, rows: list[str]) -> Iterator[str]:
    """Each cause with its remedy. `rows` are the file's `file_name`s."""
    if metadata.name != "metadata.jsonl":
        yield "it looks only for the name metadata.jsonl"
        return
    folder = metadata.parent
    files = [name for name in _visible(folder) if name != metadata.name]
    whole = f'load_dataset("imagefolder", data_files="{(folder / "**").as_posix()}")'
    if splits := [name for name in files if _SPLIT.search(name)]:
        yield f"it takes {some_of(splits)} for a split, and leaves out the rest; use {whole}"
    elif _photos_are_outnumbered(files):
        yield f"unless told that this is a folder of images, it reads other files; use {whole}"
    if others := [name for name in files if os.path.basename(name) in _METADATA]:
        yield f"it also reads {some_of(others)}; move that away"
    if odd := [name for name in rows if _UNNAMEABLE.search(name)]:
        yield f"it cannot open a name with \\ or ::, or that is not UTF-8; rename {some_of(odd)}"
    if rare := [name for name in rows if _suffix(name) not in (*_TAKEN_FOR_PHOTOS, ".avif")]:
        yield f"it decodes with Pillow, which may need a plugin for {some_of(rare)}"


def _visible(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        inside = Path(parent).relative_to(folder)
        yield from ((inside / name).as_posix() for name in sorted(names) if name[0] != ".")


def _photos_are_outnumbered(files: list[str]) -> bool:
    """`load_dataset(folder)` reads the commonest kind of file that it knows."""
    counts = Counter(map(_suffix, files))
    photos, data = (max(counts[s] for s in kind) for kind in (_TAKEN_FOR_PHOTOS, _TAKEN_FOR_DATA))
    return data >= photos


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()
