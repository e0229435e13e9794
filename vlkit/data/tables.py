"""Tables as spreadsheets save them: any usual delimiter, a title above, and blank rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vlkit.errors import DataError

DELIMITERS = ",;\t|"
HEADER_SEARCH = 20  # rows


class Header(NamedTuple):
    delimiter: str
    names: tuple[str, ...]
    skipped: int  # rows before the data


@lru_cache(maxsize=256)
def column_name(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def first_rows(text: str, path: Path, delimiter: str) -> Iterator[list[str]]:
    return (cells for _, cells in islice(_rows(text, path, delimiter), HEADER_SEARCH))


def find_header(
    text: str, path: Path, is_header: Callable[[tuple[str, ...]], bool]
) -> Header | None:
    for delimiter in DELIMITERS:
        for index, cells in enumerate(first_rows(text, path, delimiter)):
            if is_header(tuple(names := list(map(column_name, cells)))):
                while not names[-1]:
                    names.pop()
                return Header(delimiter, tuple(names), index + 1)
    return None


def read_cells(
    text: str, path: Path, header: Header, ends_in_text: bool, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line. If the last column is text, it may hold unquoted delimiters."""
    width = len(header.names)
    for line, cells in islice(_rows(text, path, header.delimiter, strict), header.skipped, None):
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if not "".join(cells).strip() or tuple(map(column_name, cells)) == header.names:
            continue
        if len(cells) > width:
            if not ends_in_text:
                raise DataError(f"{path}:{line}: more cells than columns; quote the text")
            cells[width - 1 :] = [header.delimiter.join(cells[width - 1 :])]
        yield line, cells


def _rows(
    text: str, path: Path, delimiter: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    mark = re.escape(delimiter)
    is_spaced = bool(re.search(rf'^[^{mark}\n]*{mark} +"', text, re.MULTILINE))  # a.jpg, "A dog"
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=is_spaced, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}:{line}: a quotation mark is not closed ({error})") from error
