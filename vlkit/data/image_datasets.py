"""The images of a `datasets` data set, undecoded, so that vlkit's own loader reads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from vlkit.errors import DataError, explain


@dataclass(frozen=True)
class ImageColumn:
    rows: Any
    column: str

    def __len__(self) -> int:
        return len(self.rows)

    def image(self, row: int) -> str | bytes:
        cell = self.rows[row][self.column] or b""
        return (cell["bytes"] or cell["path"] or b"") if isinstance(cell, dict) else cell


def open_image_dataset(name: str, split: str | None, column: str | None) -> dict[str, ImageColumn]:
    """Each split, or the one asked for, of a Hub id, a Parquet file or a folder."""
    path = Path(name)
    try:
        if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
            loaded = datasets.load_from_disk(name)
        elif path.is_file():
            loaded = datasets.Dataset.from_parquet(name)
        else:
            loaded = datasets.load_dataset(name)
    except Exception as error:  # each of its builders and HTTP clients has errors of its own
        raise DataError(f"cannot load the data set '{name}': {explain(error)}") from error
    parts = loaded if isinstance(loaded, dict) else {"train": loaded}
    if split is not None and split not in parts:
        raise DataError(f"'{name}' has no split '{split}', only {', '.join(parts)}")
    return {
        str(part): _image_column(rows, column, name)
        for part, rows in parts.items()
        if split in (None, part)
    }


def _image_column(rows: Any, column: str | None, name: str) -> ImageColumn:
    images = [key for key, kind in rows.features.items() if isinstance(kind, datasets.Image)]
    if column is None and len(images) == 1:
        (column,) = images
    if column is None or column not in rows.features:
        raise DataError(f"name the images of '{name}' with --column: {', '.join(rows.features)}")
    rows = rows.with_format(None).select_columns(column)
    if column in images:
        rows = rows.cast_column(column, datasets.Image(decode=False))
    return ImageColumn(rows, column)
