"""Bottom-up features (Anderson et al., CVPR 2018) from the TSV and NPZ files they are shared in."""

import base64
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from vlkit.errors import DataError, explain
from vlkit.vision.files import walk
from vlkit.vision.regions import Regions

_COLUMNS = "image_id, image_w, image_h, num_boxes, boxes, features"


def feature_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in walk(path) if {".tsv", ".npz"} & set(file.suffixes)]


def feature_names(image: str, image_id: str | None) -> list[str]:
    """What an image's features may go by: its id, its file's name or stem, or the number in it."""
    path = PurePosixPath(image)
    numbers = (str(int(digits)) for digits in re.findall(r"\d+$", path.stem))
    return [name for name in (image_id, path.name, path.stem, *numbers) if name]


def read_bottom_up(
    path: Path, size: int | None = None
) -> Iterator[tuple[str, Regions | DataError]]:
    """Each image's id and its regions, or what is wrong with them, from a file or a folder.

    Features must have `size` numbers: by default, as many as the first image's.
    """
    sizes = (r.features.shape[2] for _, r in _entries(path) if isinstance(r, Regions))
    size = size or next(filter(None, sizes), 0)
    for name, regions in _entries(path):
        if isinstance(regions, DataError) or regions.features.shape[2] == size:
            yield name, regions
        elif regions.mask.numel():
            yield name, DataError(f"its features have size {regions.features.shape[2]}, not {size}")
        else:  # a row without boxes does not show the size
            yield name, Regions.dense(torch.zeros(1, size), torch.zeros(1, 0, size), regions.boxes)


def _entries(path: Path) -> Iterator[tuple[str, Regions | DataError]]:
    for file in feature_files(path):
        if file.suffix == ".npz":
            yield file.stem, _read_npz(file)
            continue
        try:
            with file.open("rb") as lines:
                for number, line in enumerate(lines, 1):
                    cells = line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").split(b"\t")
                    if line.strip() and cells[0] != b"image_id":
                        name = cells[0][:200].decode(errors="replace")
                        yield name, _from_cells(cells, f"{file}:{number}")
        except OSError as error:
            yield str(file), DataError(explain(error))


def _from_cells(cells: list[bytes], place: str) -> Regions | DataError:
    try:
        width, height, count, *encoded = cells[1:]
        boxes, features = (np.frombuffer(base64.b64decode(cell), "<f4") for cell in encoded)
        shape = (int(count), -1) if int(count) else (0, 0)
        size = float(width), float(height)
        return _regions(features.reshape(shape), boxes.reshape(int(count), 4), size)
    except ValueError as error:
        return DataError(f"{place}: expected the columns {_COLUMNS} ({explain(error)})")


def _read_npz(file: Path) -> Regions | DataError:
    try:
        with np.load(file, allow_pickle=False) as arrays:
            features = next((arrays[k] for k in ("features", "feat", "x") if k in arrays), None)
            boxes = next((arrays[k] for k in ("boxes", "bbox") if k in arrays), None)
            size = [arrays[k].item() for k in ("image_w", "image_h") if k in arrays]
        if boxes is None:  # ORT's own layout: cocobu_att/9.npz, with cocobu_box/9.npy
            beside = file.parent.with_name(file.parent.name.replace("_att", "_box"))
            boxes = np.load(beside / f"{file.stem}.npy", allow_pickle=False)
        if features is None:
            raise ValueError("no array is named features, feat or x")
        if len(features) != len(boxes):  # some releases store (size, boxes)
            features = features.T
        # Geometry does not depend on scale, so the boxes' extent can stand in for a missing size.
        return _regions(features, boxes, size if len(size) == 2 else boxes[:, 2:].max(0, initial=1))
    except (OSError, ValueError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        return DataError(f"{file}: expected arrays of features and boxes ({explain(error)})")


def _regions(features: Any, boxes: Any, size: Any) -> Regions:
    if features.ndim != 2 or boxes.shape != (len(features), 4):
        raise ValueError(f"features of shape {features.shape} have boxes of shape {boxes.shape}")
    if not (np.isfinite(features).all() and np.isfinite(boxes).all() and min(size) > 0):
        raise ValueError("a number is not finite, or the image has no size")
    rows = torch.tensor(features, dtype=torch.float32)
    fractions = torch.tensor(boxes / np.tile(size, 2), dtype=torch.float32).clamp(0, 1)
    # With no backbone, the regions' mean stands for the whole image.
    return Regions.dense(F.normalize(rows.sum(dim=0), dim=0)[None], rows[None], fractions[None])
