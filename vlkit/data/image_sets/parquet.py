"""A column of Parquet files, here or on the Hub, fetched a group of rows at a time."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import pyarrow
import pyarrow.parquet


def is_image_type(kind: Any) -> bool:
    """Bytes, alone or with a path, which is how `datasets` stores an image."""
    if pyarrow.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind))


def paths_in(table: Any) -> Iterator[str]:
    """The texts in a table of one column, which holds paths or images."""
    for cells in table.flatten().columns:
        if not is_image_type(cells.type):
            yield from (cell for cell in cells.to_pylist() if isinstance(cell, str))


def holds_images(path: Path) -> bool:
    try:
        return any(map(is_image_type, pyarrow.parquet.read_schema(path).types))
    except OSError, ValueError:
        return True  # opening it as a data set reports the cause


class ParquetFiles:
    """The footers tell where each row is, so any row can be fetched without those before it."""

    def __init__(self, files: Sequence[str], open_file: Callable[[str], IO[bytes]]) -> None:
        self._open = open_file
        with ThreadPoolExecutor(8) as pool:
            footers = list(zip(files, pool.map(self._footer, files), strict=True))
        self.schema = footers[0][1].schema.to_arrow_schema()
        self._groups = [
            (file, footer, group)
            for file, footer in footers
            for group in range(footer.num_row_groups)
        ]
        sizes = (footer.row_group(group).num_rows for _, footer, group in self._groups)
        self._starts = [0, *accumulate(sizes)]
        self._cells = lru_cache(maxsize=2)(self._read)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def cell(self, row: int, column: str) -> Any:
        place = bisect_right(self._starts, row) - 1
        return self._cells(place, column)[column][row - self._starts[place]].as_py()

    def paths(self, column: str) -> Iterator[str]:
        """A column of bytes, or the bytes beside the paths, are not fetched."""
        kind = self.schema.field(column).type
        if pyarrow.types.is_struct(kind) or not is_image_type(kind):
            part = f"{column}.path" if pyarrow.types.is_struct(kind) else column
            for place in range(len(self._groups)):
                yield from paths_in(self._read(place, part))

    def _footer(self, name: str) -> Any:
        with self._open(name) as file:
            return pyarrow.parquet.read_metadata(file)

    def _read(self, place: int, column: str) -> Any:
        name, footer, group = self._groups[place]
        with self._open(name) as file:
            table = pyarrow.parquet.ParquetFile(file, metadata=footer)
            return table.read_row_group(group, [column], use_threads=False)
