"""What a result depends on. A run keeps earlier work only where the fingerprint is the same."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from vlkit.errors import some_of
from vlkit.storage import companion

Fingerprint = dict[str, Any]  # JSON, under the names that a user knows

_DIGEST = "xxh3:"  # fast enough to read a model's weights on every run
_MODEL_SUFFIXES = (".safetensors", ".json", ".jinja", ".model", ".txt")


def fingerprint(parts: Mapping[str, Any]) -> Fingerprint:
    """A `Path` stands for what its file or model folder holds, wherever that lies."""
    return dict(json.loads(json.dumps(parts, default=_content)))


def files_of(parts: Mapping[str, Any]) -> Iterator[Path]:
    """The files that `fingerprint` reads."""
    for path in _leaves(parts):
        if isinstance(path, Path):
            yield from _model_files(path).values() if path.is_dir() else [path]


def digest(texts: Iterable[str]) -> str:
    total = xxh3_128()
    for text in texts:
        total.update(text.encode(errors="surrogatepass") + b"\0")
    return _DIGEST + total.hexdigest()


def difference(before: Fingerprint, now: Fingerprint) -> str | None:
    """Such as `--prefix differed (was "a", and is now "b")`. None if there is none."""
    causes = []
    for name in now | before:
        if before.get(name) != now.get(name):
            details = some_of(list(_details(before.get(name), now.get(name), "")), 3)
            causes.append(f"{name} differed" + (f" ({details})" if details else ""))
    return "; ".join(causes) or None


def ledger_of(output: Path) -> Path:
    """Where a results file's fingerprint is kept."""
    return companion(output, "vlkit")


def models_named_in(fields: Mapping[str, Any]) -> list[str]:
    """The values of a config or a recipe that are model folders, such as a local backbone."""
    names = sorted({value for value in _leaves(fields) if value and isinstance(value, str)})
    return [n for n in names if os.path.isdir(n) and any(Path(n).glob("*config.json"))]


def own_config(folder: Path) -> dict[str, Any] | None:
    """The config of a model that vlkit wrote. None for any other folder."""
    try:
        fields = json.loads((folder / "config.json").read_bytes())
    except OSError, ValueError:
        return None
    return fields if isinstance(fields, dict) and {"vlkit", "format_version"} <= {*fields} else None


def _details(before: Any, now: Any, place: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in now | before:
            if before.get(key) != now.get(key):
                yield from _details(before.get(key), now.get(key), f"{place}.{key}".lstrip("."))
        return
    old, new = (json.dumps(value, ensure_ascii=False) for value in (before, now))
    if _DIGEST not in old + new:
        yield f"{place} was {old}, and is now {new}".lstrip()
    elif place:
        yield place


def _content(path: Path) -> str | dict[str, Any]:
    if path.is_dir():
        return {name: _content(file) for name, file in _model_files(path).items()}
    if path.exists() and not path.is_file():  # a pipe cannot be read twice, so it is never the same
        return _DIGEST + uuid.uuid4().hex
    with path.open("rb") as file:
        return _DIGEST + hashlib.file_digest(file, xxh3_128).hexdigest()  # type: ignore[arg-type]


def _model_files(folder: Path) -> dict[str, Path]:
    """With those of the local models that it builds on."""
    others = filter(os.path.isabs, models_named_in(own_config(folder) or {}))
    return {
        os.path.join(label, path.name): path
        for label, parent in [("", folder), *((name, Path(name)) for name in others)]
        for path in sorted(parent.iterdir())
        if path.suffix in _MODEL_SUFFIXES and path.is_file()
        if not (path.name.startswith(".") or os.path.exists(ledger_of(path)))
    }


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)
    else:
        yield value
