"""Pairing predicted captions with reference images, without ever guessing or dropping one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from vlkit.data.captions import CaptionedImage, read_rows
from vlkit.errors import DataError, some_of


def read_predictions(
    path: Path, references: Sequence[CaptionedImage], subset: bool = False
) -> dict[int, str]:
    """The caption for each reference image, by its index. `subset` allows images without one."""
    index = _Index(references)
    found: dict[int, list[str]] = defaultdict(list)
    extra = []
    for row in read_rows(path):
        if row.name is None:
            raise DataError(f"{path}: a caption names no image")
        if (place := index.find(row.name, path)) is None:
            extra.append(row.name)
        else:
            found[place] += row.captions or [""]

    def names(places: Iterable[int]) -> list[str]:
        return [str(references[place].name) for place in places]

    missing = [] if subset else names(p for p in range(len(references)) if p not in found)
    problems = {
        "have no references": extra,
        "have more than one prediction": names(p for p, own in found.items() if len(own) > 1),
        "have no prediction (to score the rest, use --split or --subset)": missing,
    }
    if causes := [
        f"{len(own)} image(s) {what}: {some_of(own)}" for what, own in problems.items() if own
    ]:
        raise DataError(f"{path}: {'; '.join(causes)}")
    return {place: found[place][0] for place in sorted(found)}


class _Index:
    """Images go by file name. A COCO results file gives an id, which also ends the file's name."""

    def __init__(self, references: Sequence[CaptionedImage]) -> None:
        self.paths = [PurePosixPath(image.name or "") for image in references]
        self.by_name: dict[str, list[int]] = defaultdict(list)
        self.by_id: dict[str, list[int]] = defaultdict(list)
        self.by_stem: dict[str, list[int]] = defaultdict(list)
        for place, (image, path) in enumerate(zip(references, self.paths, strict=True)):
            self.by_name[path.name].append(place)
            self.by_stem[path.stem].append(place)
            for alias in {image.image_id} if image.image_id else {path.stem, _number(path)}:
                self.by_id[str(alias)].append(place)

    def find(self, name: str, source: Path) -> int | None:
        path = PurePosixPath(name)
        places = self.by_name.get(path.name) or self.by_id.get(name, [])
        if not places and not name.isdigit():  # a feature file is named after its image
            places = self.by_stem.get(name, [])
        if not places:  # the references give bare ids, and the predictions give files
            places = self.by_name.get(path.stem) or self.by_name.get(_number(path), [])
        if len(places) > 1:  # one file name in several folders
            shared = {place: _shared_parts(path, self.paths[place]) for place in places}
            places = [place for place in places if shared[place] == max(shared.values())]
        if len(places) > 1:
            options = some_of([str(self.paths[place]) for place in places])
            raise DataError(f"{source}: '{name}' could be any of {options}")
        return places[0] if places else None


def _number(path: PurePosixPath) -> str:
    digits = re.search(r"\d+$", path.stem)
    return digits[0].lstrip("0") or "0" if digits else path.stem


def _shared_parts(first: PurePosixPath, second: PurePosixPath) -> int:
    pairs = list(zip(first.parts[::-1], second.parts[::-1], strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))
