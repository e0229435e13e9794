"""The splits of a data set as `datasets` defines them, each a sequence of images."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import datasets
import pyarrow
from datasets.utils.file_utils import xopen

from vlkit.data.image_sets.parquet import ParquetFiles, is_image_type, paths_in
from vlkit.errors import DataError, explain, some_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    count: int
    cell: Callable[[int], Any]
    paths: Callable[[], Iterable[str]] = tuple  # all that its cells name

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str | bytes]:
        return map(self.__getitem__, range(self.count))

    def __getitem__(self, row: int) -> str | bytes:
        cell = self.cell(row) or b""
        image = (cell["bytes"] or cell.get("path") or b"") if isinstance(cell, dict) else cell
        if isinstance(image, str) and _is_own_file(image):
            with _open(image) as file:
                return file.read()
        return image


class _NoImages(DataError):
    """It is not plain which column has the images."""


Opener = Callable[[str | None], Rows]  # of one split, given the column that was asked for


@contextmanager
def loading_data_set(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # each of its builders and HTTP clients has errors of its own
        raise DataError(f"cannot load the data set '{name}': {explain(error)}") from error


def open_splits(name: str, split: str | None, column: str | None) -> dict[str, Rows]:
    """Each split, or those asked for. With several configs, a split is named `config/split`."""
    with loading_data_set(name):
        found, unclear = dict[str, Rows](), dict[str, _NoImages]()
        for part, opener in _chosen(name, split).items():
            try:
                found[part] = opener(column)
            except _NoImages as error:
                unclear[part] = error
    for part, columns in unclear.items():
        if not found:
            raise DataError(f"name the images of '{name}' with --column: {columns}")
        log.warning("Passed over %s, which has no one column of images: %s", part, columns)
    return found


def open_imagefolder(folder: str) -> dict[str, Rows]:
    """The rows that `datasets` makes of a folder of photos; none if it sees something else."""
    try:
        if (builder := datasets.load_dataset_builder(_spelled_out(folder))).name != "imagefolder":
            return {}
        return {part: opener(None) for part, opener in _built(builder).items()}
    except Exception:  # the photos need no rows to be captioned
        return {}


def _chosen(name: str, split: str | None) -> dict[str, Opener]:
    path = Path(name)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        parts = _loaded(datasets.load_from_disk(name))
    elif path.is_file():
        parts = {"train": partial(_parquet_rows, [name], None)}
    else:
        parts = dict(_configured(_spelled_out(name), split))
    chosen = {part: own for part, own in parts.items() if split in (None, part, *part.split("/"))}
    if not chosen:
        raise DataError(f"'{name}' has no split '{split}', only {some_of(list(parts), 20)}")
    return chosen


def _spelled_out(name: str) -> str:
    """`datasets` names a set after its folder, and fails on "."."""
    return os.path.abspath(name) if os.path.isdir(name) else name


def _configured(name: str, split: str | None) -> Iterator[tuple[str, Opener]]:
    """The config that `split` names, or else the default one, or else all."""
    configs = datasets.get_dataset_config_names(name)
    asked = (split or "").partition("/")[0]
    if asked in configs:
        configs = [asked]
    elif len(configs) == 1 or datasets.get_dataset_default_config_name(name):
        builder = datasets.load_dataset_builder(name)
        if others := [config for config in configs if config != builder.config.name]:
            log.warning("Reading the default config; --split can name %s", some_of(others))
        yield from _built(builder).items()
        return
    for config in configs:
        parts = _built(datasets.load_dataset_builder(name, config))
        yield from ((f"{config}/{part}", opener) for part, opener in parts.items())


def _built(builder: Any) -> dict[str, Opener]:
    """Parquet and image files are fetched as they are needed. Other kinds have no index."""
    files = builder.config.data_files
    if builder.name == "parquet" and files and not os.path.isdir(builder.cache_dir):
        features = builder.info.features
        return {str(part): partial(_parquet_rows, own, features) for part, own in files.items()}
    if builder.name == "imagefolder" and files:
        return _loaded(builder.as_streaming_dataset())
    builder.download_and_prepare()
    return _loaded(builder.as_dataset())


def _loaded(loaded: Any) -> dict[str, Opener]:
    parts = loaded if isinstance(loaded, dict) else {"train": loaded}
    return {str(part): partial(_dataset_rows, rows) for part, rows in parts.items()}


def _parquet_rows(files: list[str], features: Any, column: str | None) -> Rows:
    table = ParquetFiles(files, _open)
    features = features or datasets.Features.from_arrow_schema(table.schema)
    column = _image_column(features, column)
    return Rows(len(table), partial(table.cell, column=column), partial(table.paths, column))


def _dataset_rows(rows: Any, asked: str | None) -> Rows:
    column = _image_column(rows.features, asked)
    if isinstance(rows.features[column], datasets.Image):
        rows = rows.cast_column(column, datasets.Image(decode=False))
    if isinstance(rows, datasets.IterableDataset):  # of paths, so the list is small
        cells = [row[column] for row in rows.decode(False)]
        return Rows(len(cells), cells.__getitem__, lambda: paths_in(pyarrow.table({column: cells})))
    rows = rows.with_format(None).select_columns(column)
    return Rows(
        len(rows),
        lambda row: rows[row][column],
        lambda: chain.from_iterable(map(paths_in, rows.with_format("arrow").iter(1000))),
    )


def _image_column(features: Any, column: str | None) -> str:
    images = [key for key, kind in features.items() if isinstance(kind, datasets.Image)]
    images = images or [field.name for field in features.arrow_schema if is_image_type(field.type)]
    if column is None and len(images) == 1:
        (column,) = images
    if column is None or column not in features:
        raise _NoImages(", ".join(features))
    return column


def _is_own_file(path: str) -> bool:
    """In a zip on this disk, or on the Hub. Any other address in a cell is never fetched."""
    *inner, outer = path.split("::")
    on_hub = outer.startswith(("hf://datasets/", f"{datasets.config.HF_ENDPOINT}/datasets/"))
    is_zipped = len(inner) == 1 and inner[0].startswith("zip://")
    return (on_hub or os.path.isfile(outer)) if is_zipped else (on_hub and not inner)


def _open(name: str) -> IO[bytes]:
    return xopen(name, "rb", download_config=datasets.DownloadConfig())
