"""The feature store: each image is encoded once, and read back memory-mapped."""

import hashlib
import json
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from vlkit.errors import DataError, ImageError, explain
from vlkit.storage import RANDOM_NAME, SCRATCH_FILES, atomic, cache_folder
from vlkit.vision.batches import prepare_ahead
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.images import ImageSource, content_hash
from vlkit.vision.regions import Regions

FORMAT_VERSION = 1
SHARD_SIZE = 256  # images to a file, and so the most that a killed run loses
_SHARDS = f"{RANDOM_NAME}.arrow"

Progress = Callable[[int], None]  # called with the number of items just finished


class FeatureStore:
    """Arrow shards of the features that one `identity` produces, keyed by image content.

    Shards are never changed and have unique names, so processes can fill one store together.
    """

    def __init__(self, identity: Mapping[str, Any]) -> None:
        self.identity = json.dumps({"format_version": FORMAT_VERSION, **identity}, sort_keys=True)
        self.folder = _folder_of(self.identity.encode())
        self._shards: set[Path] = set()
        self._rows: dict[str, tuple[Path, int]] = {}
        self._lock = threading.Lock()
        self.refresh()

    def __contains__(self, key: str) -> bool:
        return key in self._rows and self._rows[key][0].exists()  # the store may have been cleared

    def refresh(self) -> None:
        """Take in the shards that other processes have written."""
        for path in sorted(self.folder.glob(_SHARDS)):
            self._open(path)

    def _open(self, path: Path) -> None:
        with self._lock:
            if path in self._shards:
                return
            for row, key in enumerate(_mapped(path).column("key").to_pylist()):
                self._rows[key] = path, row
            self._shards.add(path)

    def fill(
        self,
        encoder: ImageEncoder,
        sources: Sequence[ImageSource],
        progress: Progress = lambda count: None,
    ) -> list[str | ImageError]:
        """Encode the images that are not stored yet. Returns each one's key, or what is wrong."""
        keys = [_key_or_error(source) for source in sources]
        missing = {
            key: source
            for key, source in zip(keys, sources, strict=True)
            if isinstance(key, str) and key not in self
        }
        progress(len(sources) - len(missing))
        failures: dict[str | ImageError, ImageError] = {}

        def encoded() -> Iterator[tuple[list[str], Regions]]:
            waiting = iter(missing)
            for batch in prepare_ahead(missing.values(), encoder.view, encoder.batch_size):
                views = {next(waiting): view for _, view in batch}
                failures.update((k, v) for k, v in views.items() if isinstance(v, ImageError))
                if good := {k: v for k, v in views.items() if not isinstance(v, ImageError)}:
                    yield list(good), encoder.encode(list(good.values()))
                progress(len(batch))

        self.write(encoded())
        return [failures.get(key, key) for key in keys]

    def write(self, batches: Iterator[tuple[list[str], Regions]]) -> None:
        pending: list[pa.Table] = []
        try:
            for keys, regions in batches:
                pending.append(_to_table(keys, regions))
                if sum(map(len, pending)) >= SHARD_SIZE:
                    full, pending = pending, []
                    self._write_shard(pa.concat_tables(full))
        finally:  # an interrupted run keeps what it had finished
            if pending:
                self._write_shard(pa.concat_tables(pending))

    def _write_shard(self, table: pa.Table) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic(self.folder / "identity.json") as scratch:
            scratch.write_text(self.identity, encoding="utf-8")
        path = self.folder / f"{uuid.uuid4().hex}.arrow"
        with atomic(path) as scratch, scratch.open("wb") as file:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table.combine_chunks())
        self._open(path)

    def read(self, keys: Sequence[str]) -> Regions:
        places = [self._rows[key] for key in keys]
        shards = {path: _mapped(path) for path in {path for path, _ in places}}
        rows = [(shards[path], row) for path, row in places]

        def column(name: str) -> list[torch.Tensor]:
            cells = (shard.column(name)[row].values for shard, row in rows)
            return [torch.from_numpy(cell.to_numpy().astype(np.float32)) for cell in cells]

        size = rows[0][0].column("feature_size")[0].as_py()
        boxes = [flat.view(-1, 4) for flat in column("boxes")]
        features = [
            f.view(len(own), size) for f, own in zip(column("features"), boxes, strict=True)
        ]
        return Regions.padded(torch.stack(column("embedding")), features, boxes)


@dataclass(frozen=True)
class StoreSummary:
    identity: dict[str, Any]
    images: int
    size: int  # bytes


def list_stores() -> list[StoreSummary]:
    summaries = []
    for path in _identity_files():
        shards = list(path.parent.glob(_SHARDS))
        images = sum(len(_mapped(shard)) for shard in shards)
        size = sum(shard.stat().st_size for shard in shards)
        summaries.append(StoreSummary(json.loads(path.read_bytes()), images, size))
    return summaries


def clear_stores() -> None:
    """Deletes only what a store wrote: `VLKIT_CACHE` may name a folder with other things in it."""
    for path in _identity_files():
        for file in [*path.parent.glob(_SHARDS), *path.parent.glob(SCRATCH_FILES), path]:
            file.unlink(missing_ok=True)
        with suppress(OSError):  # something else is in it
            path.parent.rmdir()


def _identity_files() -> list[Path]:
    found = sorted(_root().glob("*/identity.json"))
    return [p for p in found if p.is_file() and p.parent == _folder_of(p.read_bytes())]


def _folder_of(identity: bytes) -> Path:
    return _root() / hashlib.sha256(identity).hexdigest()[:16]


def _mapped(path: Path) -> pa.Table:
    """Mapped anew for each use: pages that stayed mapped would add up to the whole store."""
    try:
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_stream(file).read_all()
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"{path} is damaged ({explain(error)}); delete it to encode its images again"
        ) from error


def _root() -> Path:
    return cache_folder() / "features"


def _key_or_error(source: ImageSource) -> str | ImageError:
    try:
        return content_hash(source)
    except ImageError as error:
        return error


def _to_table(keys: list[str], regions: Regions) -> pa.Table:
    regions = regions.to(torch.device("cpu"))
    features, boxes = zip(*regions.unpadded(), strict=True)
    return pa.table(
        {
            "key": keys,
            "embedding": list(regions.embedding.numpy()),
            "feature_size": [regions.features.shape[2]] * len(keys),
            "features": [rows.half().flatten().numpy() for rows in features],
            "boxes": [rows.flatten().numpy() for rows in boxes],
        }
    )
