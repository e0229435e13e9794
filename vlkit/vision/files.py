"""Finding the images under files and folders."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from vlkit.errors import some_of

log = logging.getLogger(__name__)


RAW_SUFFIXES = frozenset(
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf "
    ".rw2 .rwl .sr2 .srf .srw".split()
)
IMAGE_SUFFIXES = RAW_SUFFIXES | frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .avif .heic .heif .hif .jxl .tif .tiff .bmp "
    ".gif".split()
)
# What lies beside photos, and nobody takes for one.
_COMPANIONS = frozenset(
    ".txt .md .json .jsonl .csv .tsv .parquet .npy .npz .html .xmp .aae .db .ini".split()
)
# The thumbnails, deleted files and snapshots of Synology, QNAP, Windows and macOS.
_SYSTEM_FOLDERS = frozenset(
    [
        *"@eadir #recycle #snapshot @recycle @recently-snapshot @__thumb".split(),
        *["$recycle.bin", "system volume information", "__macosx", "lost+found"],
    ]
)


def find_images(
    paths: Iterable[str | Path],
    skip: Iterable[Path] = (),
    exclude: Sequence[str] = (),
    quiet: bool = False,
) -> Iterator[Path]:
    """Each file named, whatever it is called, and the images in each folder, in a stable order."""
    visited, others = {folder.resolve() for folder in skip}, list[Path]()
    named = list(map(Path, paths))
    for path in named:
        if is_excluded(path, exclude):
            continue
        # A shell turns `photos/*` into a list that has the system's folders too.
        if len(named) > 1 and path.name.lower() in _SYSTEM_FOLDERS:
            continue
        if os.path.isdir(path):
            images, rest = pick_images(list(walk(path, exclude, visited)))
            others += rest
            yield from images
        elif not (exclude and any(is_excluded(above, exclude) for above in path.parents[:-1])):
            yield path
    if not quiet:
        report_passed_over(others)


def walk(
    folder: Path, exclude: Sequence[str] = (), visited: set[Path] | None = None
) -> Iterator[Path]:
    """The user's own files under a folder, and any folder that cannot be listed."""
    visited = set() if visited is None else visited
    if (real := folder.resolve()) in visited:  # a symlink loop, or a folder named twice
        return
    visited.add(real)
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        yield folder
        return
    for name in names:
        if is_clutter(name) or is_excluded(path := folder / name, exclude):
            continue
        if os.path.isdir(path):
            yield from walk(path, exclude, visited)
        else:
            yield path


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def is_excluded(path: Path, patterns: Sequence[str]) -> bool:
    """A pattern is matched against the end of the path, so a bare name matches at any depth."""
    return any(path.absolute().match(pattern) for pattern in patterns if PurePath(pattern).parts)


def pick_images[File: PurePath](files: Sequence[File]) -> tuple[list[File], list[File]]:
    """The images, and the rest. A camera that saves a.cr2 and a.jpg has taken one photo."""
    suffixes = [file.suffix.lower() for file in files]
    finished = IMAGE_SUFFIXES - RAW_SUFFIXES
    twins = set()
    if not RAW_SUFFIXES.isdisjoint(suffixes):
        twins = {file.with_suffix("") for file in files if file.suffix.lower() in finished}
    images, rest = list[File](), list[File]()
    for file, suffix in zip(files, suffixes, strict=True):
        is_image = suffix in finished or (
            suffix in RAW_SUFFIXES and file.with_suffix("") not in twins
        )
        # Opening a folder that cannot be listed reports the cause, like any other bad input.
        (images if is_image or os.path.isdir(file) else rest).append(file)
    return images, rest


def report_passed_over(files: Iterable[PurePath]) -> None:
    counts = Counter(file.suffix.lower() for file in files)
    reasons = {
        "that vlkit does not read as images": counts.keys() - IMAGE_SUFFIXES - _COMPANIONS,
        "in RAW, each beside a photo of the same name": counts.keys() & RAW_SUFFIXES,
    }
    for reason, suffixes in reasons.items():
        if own := [(suffix, n) for suffix, n in counts.most_common() if suffix in suffixes]:
            kinds = some_of([f"{n} {suffix or 'without a suffix'}" for suffix, n in own], 12)
            log.warning("Passed over %d file(s) %s: %s", sum(n for _, n in own), reason, kinds)
